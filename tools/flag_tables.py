"""Writes the tables of flags in docs/cli.md from the program's own table of options.

Each table stands between `<!-- flags: NAME -->` and `<!-- end -->`. With --check, the differences are printed and the
page is left alone.
"""

import argparse
import difflib
import json
import re
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypedDict

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/cli.md"


class Option(TypedDict):
    name: str
    kind: str  # "setting", "ignored" or "unsupported".
    is_switch: bool
    default: str
    help: str
    neutral: list[str]


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "".join("|" + "".join(f" {cell} |" if cell else " |" for cell in line) + "\n" for line in lines)


def quoted(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def flags(options: Iterable[Option]) -> str:
    return quoted(f"--{option['name']}" for option in options)


def prose(text: str) -> str:
    """Sets flags, variables and file names as code."""
    return re.sub(r"(?<![\w-])(--?[a-z][a-z-]*|[A-Z]+(?:_[A-Z]+)+|\w+\.json)", r"`\1`", text).replace("|", r"\|")


def default(option: Option) -> str:
    if option["is_switch"]:
        return "on" if option["default"] == "true" else "off"
    return option["default"] and f"`{option['default']}`"


def settings_table(options: list[Option]) -> str:
    def row(option: Option) -> list[str]:
        if option["kind"] == "ignored":
            return [flags([option]), "", f"Ignored: {option['help']}"]
        return [flags([option]), default(option), prose(option["help"])]

    return table(["Flag", "Default", "Meaning"], map(row, options))


def ignored_table(options: list[Option]) -> str:
    def row(reason: str) -> list[str]:
        alike = [option for option in options if option["help"] == reason]
        switches = flags(option for option in alike if option["is_switch"])
        valued = flags(option for option in alike if not option["is_switch"])
        return [prose(reason[0].upper() + reason[1:]), switches, valued]

    reasons = dict.fromkeys(option["help"] for option in options)
    return table(["Reason", "Switches", "With a value"], map(row, reasons))


def unsupported_table(options: list[Option]) -> str:
    groups: dict[str, list[Option]] = {}
    for option in options:
        groups.setdefault(quoted(option["neutral"]), []).append(option)
    return table(["Flags", "Accepted as"], ([flags(group), neutral] for neutral, group in groups.items()))


def tables_of(commands: dict[str, list[Option]]) -> dict[str, str]:
    """What commands share is listed once."""

    def own(command: str, *listed: list[Option]) -> list[Option]:
        return [option for option in commands[f"octavo {command}"] if not any(option in group for group in listed)]

    def shared(first: list[Option], second: list[Option]) -> list[Option]:
        return [option for option in first if option in second]

    def of_kind(kind: str) -> list[Option]:
        return [option for option in own("serve") if option["kind"] == kind]

    others = of_kind("ignored") + of_kind("unsupported")
    engine = shared(of_kind("setting"), own("bench latency"))
    replies = shared(own("serve", engine, others), own("run-batch"))
    bench = shared(own("bench latency", engine, others), own("bench throughput"))
    settings = {"engine": engine, "replies": replies, "bench": bench}
    for command in ("serve", "run-batch", "bench latency", "bench throughput", "sparse-search"):
        settings[command] = own(command, engine, replies, bench, others)
    for command in ("chat", "conformance", "bench serve"):
        settings[command] = own(command)
    covered = {*settings, *([] if own("plan", own("serve")) else ["plan"])}
    if unlisted := {name.removeprefix("octavo ") for name, options in commands.items() if options} - covered:
        sys.exit(f"there is no table for {', '.join(unlisted)}")
    return {name: settings_table(options) for name, options in settings.items()} | {
        "ignored": ignored_table(of_kind("ignored")),
        "unsupported": unsupported_table(of_kind("unsupported")),
    }


def fill(page: str, tables: dict[str, str]) -> str:
    for name, text in tables.items():
        before, mark, rest = page.partition(f"<!-- flags: {name} -->\n")
        _, end, after = rest.partition("<!-- end -->")
        if not end:
            sys.exit(f"{PAGE} has no place for the flags of {name}")
        page = before + mark + text + end + after
    return page


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=ROOT / "build/bin/octavo")
    parser.add_argument("--check", action="store_true")
    arguments = parser.parse_args()

    old = PAGE.read_text()
    new = fill(old, tables_of(json.loads(subprocess.check_output([arguments.program, "--dump-options"]))))
    if not arguments.check:
        PAGE.write_text(new)
    elif new != old:
        sys.stdout.writelines(difflib.unified_diff(old.splitlines(True), new.splitlines(True), "stale", "fresh", n=0))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
