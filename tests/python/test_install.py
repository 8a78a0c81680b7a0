"""Each way to install Octavo gives one that works with neither the checkout nor the build folder."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from conftest import ROOT, program
from server import Server

BUILD = program("octavo").parents[1]
TOOLS = ROOT / "build/deps/build/bin"
QUESTION = "What is the capital of France?"
SCRIPT = f"""
import sys
from octavo import LLM, SamplingParams
llm = LLM(sys.argv[1], max_model_len=64, kv_cache_memory_bytes=2**24, pipeline_parallel_size=2)
print(llm.chat([{{"role": "user", "content": "{QUESTION}"}}], SamplingParams(temperature=0))[0].outputs[0].text)
for line in open("/proc/self/maps"):
    path = line.split()[-1]
    assert "octavo" not in path.rpartition("/")[2] or path.startswith(sys.prefix), path
"""


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def checkout(tmp_path):
    """A repository of the files that git has or would take."""
    copy = tmp_path / "checkout"
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, copy / name)
    git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        run(*git, *words)
    return copy


@pytest.fixture
def venv(tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    return tmp_path / "venv"


def pip(venv, *arguments, **options):
    """Giving each environment a pip of its own would take seconds."""
    command = [ROOT / "build/deps/installer/bin/python", "-m", "pip", "--python", venv / "bin/python"]
    return run(*command, *arguments, **options)


def pip_build(venv, *arguments, cwd=None, own_dependencies=False):
    """Builds without CUDA, from ccache, and unless told otherwise with the libraries that `make` installed."""
    cache = dict(re.findall(r"^(\w+):\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE))
    defines = ["OCTAVO_CUDA=OFF", f"OCTAVO_WERROR={cache['OCTAVO_WERROR']}"]
    launcher = f"{sys.executable};-IS;{Path(__file__).with_name('cached_compile.py')}"
    environment = os.environ | {"CXX": cache["CMAKE_CXX_COMPILER"], "CMAKE_CXX_COMPILER_LAUNCHER": launcher}
    if not own_dependencies:
        defines.append(f"OCTAVO_DEPS={TOOLS.parent}")
        environment |= {"CMAKE_EXECUTABLE": str(TOOLS / "cmake"), "CMAKE_MAKE_PROGRAM": str(TOOLS / "ninja")}
    settings = [f"--config-settings=cmake.define.{define}" for define in defines]
    pip(venv, *arguments, *settings, cwd=cwd, env=environment)


def check_installed(venv, checkout, model):
    shutil.rmtree(checkout)
    python = venv / "bin/python"
    assert "Paris" in run(python, "-c", SCRIPT, model, cwd=venv)
    assert run(venv / "bin/octavo", "--version", cwd=venv) == run(program("octavo"), "--version")
    assert "1 passed" in run(venv / "bin/octavo", "conformance", "cpu", "--filter", "*TinyLlama/*_bf16", cwd=venv)
    assert pip(venv, "freeze").count("\n") == 1

    flags = ["--model", model, "--port=0", "--max-model-len=64", "--kv-cache-memory-bytes=16M"]
    command = [python, "-m", "octavo.entrypoints.openai.api_server", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=venv) as process:
        try:
            server = Server(process)
            body = {"messages": [{"role": "user", "content": QUESTION}], "temperature": 0, "max_tokens": 8}
            assert "Paris" in server.post("/v1/chat/completions", body)["choices"][0]["message"]["content"]
        finally:
            process.terminate()
        server.reader.join()


def test_pip_install_of_a_folder(venv, checkout, chat_model):
    pip_build(venv, "install", ".", cwd=checkout)
    assert run("git", "status", "--porcelain", "--ignored", cwd=checkout) == ""
    check_installed(venv, checkout, chat_model)


def test_pip_install_from_git(venv, checkout, chat_model):
    pip_build(venv, "install", f"git+{checkout.as_uri()}", own_dependencies=True)
    check_installed(venv, checkout, chat_model)


def test_a_wheel(venv, checkout, chat_model, tmp_path):
    pip_build(venv, "wheel", checkout, "--wheel-dir", tmp_path)
    (wheel,) = tmp_path.glob("octavo-*-cp312-abi3-*.whl")
    names = "\n".join(zipfile.ZipFile(wheel).namelist())
    for notice in ("LICENSE", "fmt/", "libjpeg-turbo/", "libopenssl-static/", "xgrammar/NOTICE", "nanobind/LICENSE"):
        assert f".dist-info/licenses/{notice}" in names
    assert "octavo/py.typed" in names and "octavo/_native.pyi" in names
    assert names.count("liboctavo.so") == 1 and "bin/octavo-conformance" in names
    assert "stub" not in names and "ascendcl" not in names
    pip(venv, "install", "--no-index", wheel)
    check_installed(venv, checkout, chat_model)


def test_cmake_install(chat_model, tmp_path):
    prefix, build = tmp_path / "moved", tmp_path / "build"
    run(TOOLS / "cmake", "--install", BUILD, "--prefix", tmp_path / "prefix")
    (tmp_path / "prefix").rename(prefix)
    assert sorted(path.name for path in (prefix / "include/octavo").iterdir()) == ["backend.h", "octavo.hpp"]
    assert run(prefix / "bin/octavo", "--version") == run(program("octavo"), "--version")
    # Nothing here can be taken for a library or a symbol of someone else's.
    assert all("octavo" in path.name for path in (prefix / "lib").glob("*.so*"))
    symbols = run("nm", "--dynamic", "--defined-only", "--demangle", prefix / "lib/liboctavo.so").splitlines()
    assert all(re.match(r"\w+ (A OCTAVO_|\w octavo::(v1::|embed::|run_program))", line) for line in symbols)

    flags = "-DCMAKE_CXX_FLAGS=-std=c++17 -Wall -Wextra -Wpedantic -Werror"
    run(TOOLS / "cmake", "-S", ROOT / "examples", "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}", flags)
    run(TOOLS / "cmake", "--build", build)
    assert "Paris" in run(build / "chat", chat_model, QUESTION)
