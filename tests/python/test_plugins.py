"""Back ends as plug-ins: finding, listing, refusing and checking them, all from an installed copy."""

import os
import re
import shutil
import subprocess

import pytest

from conftest import ROOT, program
from devices import serve_ids
from server import TIMEOUT, serve
from tiny_models import errors, random_tokens, reference_logprobs, save_variant, score

BUILD = program("octavo").parents[1]
EXAMPLE = ROOT / "examples/backend"
TABLE = "const OctavoBackend* octavo_backend(void) {{ static const OctavoBackend table = {{{}}}; return &table; }}"
# Sources, and what must be said of each.
UNFIT = {
    "later": (
        "static const struct { size_t size; int32_t version; } table = {sizeof table, OCTAVO_BACKEND_VERSION + 6};"
        "const OctavoBackend* octavo_backend(void) { return (const void*)&table; }",
        "was built for version 7 of the back-end interface, but this Octavo has version 1",
    ),
    "stranger": ("int something_else;", "is not a back end: it does not export octavo_backend"),
    "empty": ("const OctavoBackend* octavo_backend(void) { return NULL; }", "returns no table"),
    "short": (TABLE.format("24, OCTAVO_BACKEND_VERSION"), "has a table of 24 bytes"),
    "hollow": (TABLE.format("sizeof table, OCTAVO_BACKEND_VERSION"), "lacks the function open"),
    "text": (None, "does not load"),
}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    subprocess.run([ROOT / "build/deps/build/bin/cmake", "--install", BUILD, "--prefix", folder], check=True)
    return folder


def compile_backend(prefix, library, *sources, flags=()):
    command = ["cc", "-std=c11", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-I", prefix / "include", *flags]
    subprocess.run([*command, *sources, "-lm", "-o", library], check=True)


@pytest.fixture(scope="module")
def plugins(prefix, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    strict = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror"]
    compile_backend(prefix, folder / "liboctavo-plain.so", *EXAMPLE.glob("*.c"), flags=strict)
    for name, (source, _) in UNFIT.items():
        library = folder / f"liboctavo-{name}.so"
        if source is None:
            library.write_text("Not a library. " * 10)
        else:
            (folder / f"{name}.c").write_text(f"#include <octavo/backend.h>\n{source}\n")
            compile_backend(prefix, library, folder / f"{name}.c")
    return folder


@pytest.fixture(autouse=True)
def installed(prefix, plugins, tmp_path, monkeypatch):
    monkeypatch.setenv("OCTAVO_BUILD", str(prefix))
    monkeypatch.setenv("OCTAVO_BACKEND_PATH", f"{tmp_path / 'missing'}::{plugins}")
    monkeypatch.chdir(tmp_path)


def run(*arguments, **env):
    command = [program("octavo"), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, check=False, env=os.environ | env)


def listed(**env):
    result = run("devices", **env)
    assert result.returncode == 0, result.stderr
    return {block.split()[0]: block for block in re.findall(r"^\S.*\n(?: .*\n)*", result.stdout, re.MULTILINE)}


def test_devices_lists_each_back_end_or_why_it_is_unavailable(prefix, plugins):
    blocks = listed()
    assert f"({prefix}/lib/liboctavo-cpu.so)" in blocks["cpu"]
    assert re.search(r"device 0 +CPU .* free of .*\n +dtypes +bfloat16, float16, float32\n", blocks["cpu"])
    assert re.search(r"has +batch invariance, overlapping steps, images, LoRA adapters, speculation", blocks["cpu"])
    assert f"({plugins}/liboctavo-plain.so)" in blocks["plain"]
    assert re.search(
        r"dtypes +float32\n.*\n +has +batch invariance\n +lacks +overlapping steps, images", blocks["plain"]
    )
    for name, (_, reason) in UNFIT.items():
        assert re.search(f"unavailable .*{reason}", blocks[name])


def test_the_path_comes_first_and_never_means_the_current_folder(plugins, tmp_path):
    shutil.copy(plugins / "liboctavo-plain.so", tmp_path / "liboctavo-cpu.so")
    assert "CPU" in listed()["cpu"]
    assert "plain C" in listed(OCTAVO_BACKEND_PATH=".")["cpu"]


@pytest.mark.parametrize("name", UNFIT)
def test_an_unfit_library_is_refused(chat_model, name):
    for result in run("serve", chat_model, "--port", 0, "--device", name), run("conformance", "--device", name):
        assert result.returncode in (1, 77)
        assert re.fullmatch(f"ERROR .*liboctavo-{name}.so.*\n", result.stderr) and UNFIT[name][1] in result.stderr


def test_an_unknown_name_gets_the_known_ones(chat_model):
    message = run("plan", chat_model, "--device", "abacus").stderr
    assert re.search("no abacus back end.* OCTAVO_BACKEND_PATH, where there are ascend, cpu, .*plain", message)
    for command in (["plan", chat_model], ["conformance"]):
        result = run(*command, "--device", "../lib/x")
        assert result.returncode == 2 and "'../lib/x'" in result.stderr


def test_child_ranks_find_a_back_end_on_the_path(prefix, tmp_path, monkeypatch):
    folder = shutil.copytree(prefix / "lib", tmp_path / "vendor/lib", ignore=shutil.ignore_patterns("liboctavo.so*"))
    (folder / "liboctavo-cpu.so").rename(folder / "liboctavo-vendor.so")
    monkeypatch.setenv("OCTAVO_BACKEND_PATH", "vendor/lib")
    model, tokens = save_variant("qwen2", tmp_path / "model"), random_tokens(40)
    with serve_ids(model, "vendor", "--dtype", "float32", "-tp", 2) as server:
        assert errors(score(server, tokens), reference_logprobs(model, tokens)).max() < 1e-4


def test_the_example_computes_a_llama(tmp_path):
    model, tokens = save_variant("llama3", tmp_path), random_tokens(200)
    with serve_ids(model, "plain", "--max-num-batched-tokens", 70) as server:
        assert errors(score(server, tokens, top=5), reference_logprobs(model, tokens)).max() < 1e-4


@pytest.mark.download
def test_the_example_serves_a_real_llama(chat_model):
    body = {"messages": [{"role": "user", "content": "What is the capital of France?"}], "temperature": 0}
    with serve(chat_model, "--device", "plain", "--max-model-len", 64, "--kv-cache-memory-bytes", "16M") as server:
        assert "Paris" in server.post("/v1/chat/completions", body)["choices"][0]["message"]["content"]
        assert "float32 weights on plain C" in server.log


def test_what_the_example_lacks_is_named(tmp_path):
    result = run("plan", save_variant("opt", tmp_path), "--device", "plain")
    assert result.returncode == 1 and "plain: it lacks this op, in an op of kind 1" in result.stderr


def test_the_example_conforms():
    result = run("conformance", "--device", "plain", "--filter", "-*.Large*")
    assert result.returncode == 0, result.stdout
    for name in ["TinyLlama", "TinyQwen2", "Linears", "SamplerFilters", "SharedPages", "CopiesOfKeysAndValues"]:
        assert f"\nok      Backend/Conformance.{name}/plain_f32\n" in result.stdout
    assert "\nskipped Backend/Conformance.TinyQwen3/plain_f32: refused: it lacks heads' norms" in result.stdout
    assert "\nskipped Backend/Conformance.Merges/plain_f32: the device does not take images\n" in result.stdout
    assert "\nIt does not declare bfloat16\n" in result.stdout
    assert re.search(r"\n\d+ passed, \d+ skipped, 0 failed\n$", result.stdout)


def test_conformance_can_be_strict_and_must_run_something():
    result = run("conformance", "plain", "--filter", "*TinyQwen3*", "--strict")
    assert result.returncode == 1 and "FAILED  Backend/Conformance.TinyQwen3" in result.stdout
    result = run("conformance", "plain", "--filter", "Nothing")
    assert result.returncode == 2 and "no test matches Nothing" in result.stderr


@pytest.mark.parametrize(
    ("right", "wrong", "test"),
    [
        ("b * cosine + a * sine", "b * cosine - a * sine", "TinyLlama"),
        ("past <= token->position", "past <= token->position && past < 128", "TinyLlama"),
        ("copy_page(model, step->copies[i])", "(void)copy_page", "SavedLoadedAndClonedPagesMatchTheReference"),
        ("model->slots[span->slot].last_drawn", "model->slots[0].last_drawn", "TinyLlama"),
        ("octavo_copy_sized(out, &info)", "*out = info", "KeepsWithinTheSizeOfAStruct"),
    ],
)
def test_conformance_notices_a_mistake(prefix, tmp_path, right, wrong, test):
    copy = shutil.copytree(EXAMPLE, tmp_path / "source")
    (source,) = [path for path in copy.glob("*.c") if right in path.read_text()]
    source.write_text(source.read_text().replace(right, wrong))
    compile_backend(prefix, tmp_path / "liboctavo-wrong.so", *copy.glob("*.c"), flags=["-O0"])
    result = run("conformance", "wrong", "--filter", f"*.{test}/*", OCTAVO_BACKEND_PATH=str(tmp_path))
    assert result.returncode == 1 and f"FAILED  Backend/Conformance.{test}/wrong_f32" in result.stdout
