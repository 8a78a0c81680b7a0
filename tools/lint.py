"""Checks all code with clang-format, clang-tidy, ruff and mypy; or, with --format, reformats it.

It needs a configured build/, and the tools of deps/lint.txt beside the interpreter. CUDA files are
left to nvcc, whose warnings are errors under OCTAVO_WERROR.
"""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TOOLS = Path(sys.executable).parent


def run(tool: str, *arguments: str | Path) -> bool:
    result = subprocess.run([TOOLS / tool, *arguments], cwd=ROOT, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(f"{tool} failed:\n{result.stdout}{result.stderr}", flush=True)
    return result.returncode == 0


def native_sources() -> list[Path]:
    folders = [ROOT / name for name in ("include", "src", "backends", "python", "examples", "tests")]
    return sorted(
        path
        for folder in folders
        for path in folder.rglob("*")
        if path.suffix in {".h", ".hpp", ".c", ".cpp", ".cu", ".cuh"}
    )


def tidy() -> bool:
    commands = json.loads((ROOT / "build/compile_commands.json").read_text())
    files = sorted({command["file"] for command in commands if command["file"].endswith(".cpp")})
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return all(list(pool.map(lambda file: run("clang-tidy", "-p", "build", "--quiet", file), files)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--format", action="store_true")
    if parser.parse_args().format:
        passed = [
            run("clang-format", "-i", *native_sources()),
            run("ruff", "check", "--select", "I", "--fix"),
            run("ruff", "format"),
        ]
    else:
        passed = [
            run("clang-format", "--dry-run", "--Werror", *native_sources()),
            run("ruff", "format", "--check"),
            run("ruff", "check"),
            run("mypy"),
            tidy(),
        ]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
