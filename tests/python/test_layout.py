"""The layers of docs/architecture.md hold, and the library is built as a whole."""

import re
import subprocess

from conftest import ROOT, program

# What each folder of src/ may include, directly or not, besides base.
USES = {
    "base": [],
    "text": [],
    "net": [],
    "checkpoint": ["net"],
    "program": ["step", "checkpoint"],
    "models": ["program"],
    "step": ["octavo"],
    "media": ["step", "text", "checkpoint"],
    "cache": ["step"],
    "schedule": ["cache"],
    "worker": ["models"],
    "cluster": ["worker"],
    "conformance": ["worker"],
    "engine": ["schedule", "cluster", "text"],
    "server": ["engine", "media"],
    "options": ["server"],
    "embed": ["options"],
    "batch": ["server"],
    "loadgen": ["text", "checkpoint"],
    "cli": ["options", "batch", "loadgen"],
}
OURS = {*USES, "octavo", "common", *(path.name for path in (ROOT / "backends").iterdir() if path.is_dir())}


def reachable(layer):
    return {layer}.union(*(reachable(used) for used in USES.get(layer, [])))


def sources(folder):
    return [path for path in folder.rglob("*") if path.suffix in {".h", ".cpp", ".cu", ".cuh"}]


def included_folders(path):
    folders = set(re.findall(r'#include [<"]([\w.]+)/', path.read_text()))
    return folders & (OURS | {".."})


def test_each_layer_includes_only_those_below_it():
    for folder in (path for path in (ROOT / "src").iterdir() if path.is_dir()):
        assert folder.name in USES
        for path in sources(folder):
            assert included_folders(path) <= reachable(folder.name) | {"base"}, path


def test_a_back_end_knows_only_the_interface():
    for folder in (path for path in (ROOT / "backends").iterdir() if path.is_dir()):
        for path in sources(folder):
            assert included_folders(path) <= {"octavo", "common", folder.name}, path


def test_the_core_knows_no_device():
    for path in sources(ROOT / "src") + sources(ROOT / "include"):
        assert not re.search(r"#\s*(if|elif|include).*(cuda|hwy|avx|neon|intrin)", path.read_text(), re.IGNORECASE), (
            path
        )


def test_no_unoptimised_file_lends_the_library_its_templates():
    """The linker keeps one copy of a template for all files. Only unoptimised code leaves these two uninlined."""
    library = program("octavo").parents[1] / "lib/liboctavo.so"
    symbols = subprocess.check_output(["nm", "--demangle", library], text=True)
    assert "octavo::Tokenizer::encode" in symbols
    assert not {"std::forward<", "std::__addressof<"} & set(re.findall(r"std::\w+<", symbols))
