"""Checks backends/ascend/cann_api.h against CANN's own headers, which are not ours to ship.

    python3 tools/check_cann.py $ASCEND_TOOLKIT_HOME/include

It takes any folders that have the headers somewhere below, and has a C++ compiler compare each function's type, each
constant and each type. It exits with 1 if any differs, and otherwise with 2 if the headers lack any.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

OURS = Path(__file__).resolve().parent.parent / "backends/ascend/cann_api.h"


@dataclass
class Declaration:
    name: str
    # A regular expression that finds CANN's, and a C++ expression that is true if ours agrees with it.
    pattern: str
    agreement: str


def without_comments(text: str) -> str:
    return re.sub(r"/\*.*?\*/|//[^\n]*", "", text, flags=re.DOTALL)


def function(name: str, signature: str) -> Declaration:
    # An overload, such as CANN has for C++, does not matter.
    return Declaration(
        name,
        rf"[\w*]\s*\b{name}\s*\([^;{{]*\)[\w\s]*;",
        f"[]<class F>(F*) {{ return requires {{ static_cast<F*>(&{name}); }}; }}((std::add_pointer_t<{signature}>) 0)",
    )


def read_ours() -> list[Declaration]:
    text = without_comments(OURS.read_text()).replace("\\\n", " ")
    launch = re.findall(r"using Launch = ([^;]+);", text)[0]
    found = []
    for table, rows in re.findall(r"#define OCTAVO_CANN_(\w+)\(X\)(.*)", text):
        for name, rest in re.findall(r"X\((\w+), (.*?)\)\s*(?=X\(|$)", rows):
            if table == "OPERATORS":
                plan = f"aclnnStatus({rest}, uint64_t*, aclOpExecutor**)"
                found += [function(f"{name}GetWorkspaceSize", plan), function(name, launch)]
            else:
                found.append(function(name, rest))
    for name, value in re.findall(r"\b([A-Z][A-Z0-9_]+) = (\d+)", text):
        found.append(Declaration(name, rf"#define\s+{name}\b|\b{name}\s*(=|,)", f"{name} == {value}"))
    for name, meaning in re.findall(r"using ((?:acl|Hccl)\w+) = ([^;]+);", text):
        found.append(Declaration(name, rf"typedef[^;]*\b{name};", f"std::is_same_v<{name}, {meaning}>"))
    for name, base in re.findall(r"enum (\w+) : (\w+)", text):
        found.append(Declaration(name, rf"}}\s*{name};", f"std::is_enum_v<{name}> && sizeof({name}) == sizeof({base})"))
    for name, size in re.findall(r"struct (\w+) {\s*char \w+\[(\w+)\];", text):
        found.append(Declaration(name, rf"}}\s*{name};", f"sizeof({name}) == {size}"))
    return found


def locate(declarations: list[Declaration], headers: list[Path]) -> dict[str, Path]:
    """The first header that has each, of those that any has."""
    places: dict[str, Path] = {}
    for header in headers:
        text = without_comments(header.read_text(errors="replace"))
        for ours in declarations:
            if ours.name not in places and ours.name in text and re.search(ours.pattern, text):
                places[ours.name] = header
    return places


def compare(declarations: list[Declaration], places: dict[str, Path], headers: list[Path]) -> list[bool]:
    lines = ["#include <cstdint>", "#include <cstdio>", "#include <type_traits>"]
    lines += [f'#include "{header}"' for header in dict.fromkeys(places[ours.name] for ours in declarations)]
    lines += ["int main() {", *(f'std::printf("%d", {ours.agreement});' for ours in declarations), "}"]
    # Headers name each other from any folder above them. These come last, so that none hides the system's.
    folders = dict.fromkeys(f"-idirafter{folder}" for header in headers for folder in header.parents[:-1])
    with tempfile.TemporaryDirectory() as scratch:
        program = Path(scratch, "compare")
        command = [os.environ.get("CXX", "c++"), "-std=c++20", "-w", *folders, "-xc++", "-", "-o", str(program)]
        if subprocess.run(command, input="\n".join(lines), text=True, check=False).returncode != 0:
            sys.exit("the headers do not compile")
        return [digit == "1" for digit in subprocess.check_output([program], text=True)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+", metavar="FOLDER")
    headers = [
        header
        for folder in parser.parse_args().folders
        for header in sorted(folder.resolve().rglob("*.h"), key=lambda path: (len(path.parts), path))
    ]
    declarations = read_ours()
    places = locate(declarations, headers)
    present = [ours for ours in declarations if ours.name in places]
    verdicts = dict(zip((ours.name for ours in present), compare(present, places, headers), strict=True))
    for ours in declarations:
        verdict = "absent" if ours.name not in verdicts else "agrees" if verdicts[ours.name] else "DIFFERS"
        print(f"{verdict:8}{ours.name:48}{places.get(ours.name, '')}".rstrip())
    agreed, absent = sum(verdicts.values()), len(declarations) - len(present)
    print(f"{agreed} agree, {len(present) - agreed} differ, {absent} are not in these headers")
    return 1 if agreed < len(present) else 2 if absent else 0


if __name__ == "__main__":
    sys.exit(main())
