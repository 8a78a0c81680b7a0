"""Installs the locked dependencies into the build folder, or locks them anew.

    deps.py install ENVIRONMENT PREFIX
    deps.py lock ENVIRONMENT
    deps.py unpack FOLDER

An environment is a list of conda-forge packages in deps/ENVIRONMENT.txt. Its lock names each
archive and its SHA-256. Neither root nor conda is needed: py-rattler does the work.

Libraries that are built from source are pinned in deps/sources.txt, and come from pip's index.
"""

from __future__ import annotations

import argparse
import asyncio
import hashlib
import importlib
import io
import json
import os
import shutil
import sys
import tarfile
from pathlib import Path
from typing import Any

from rattler import BuildString, Channel, PackageRecord, RepoDataRecord, Subdir, VirtualPackage, install, solve

DEPS = Path(__file__).resolve().parent.parent / "deps"
CHANNEL = Channel("conda-forge")


def entries(path: Path) -> list[str]:
    lines = (line.partition("#")[0].strip() for line in path.read_text().splitlines())
    return [line for line in lines if line]


def lock_path(environment: str) -> Path:
    return DEPS / f"{environment}.{Subdir.current()}.lock"


async def resolve(environment: str) -> list[RepoDataRecord]:
    """The newest packages that satisfy the list, for a machine without a GPU."""
    machine = [package for package in VirtualPackage.detect() if "cuda" not in str(package).lower()]
    return list(await solve([CHANNEL], entries(DEPS / f"{environment}.txt"), virtual_packages=machine))


def to_lock_line(record: RepoDataRecord) -> str:
    assert record.sha256 is not None
    kind = "python" if record.noarch.python else "files"
    return f"{record.subdir}/{record.file_name} {kind} {record.sha256.hex()}"


def from_lock_line(line: str) -> RepoDataRecord:
    path, kind, sha256 = line.split()
    subdir, file_name = path.split("/")
    name, version, build = file_name.removesuffix(".conda").removesuffix(".tar.bz2").rsplit("-", 2)
    noarch = "python" if kind == "python" else None
    package = PackageRecord(name, version, BuildString(build), 0, subdir, noarch=noarch, sha256=bytes.fromhex(sha256))
    return RepoDataRecord(package, file_name, f"{CHANNEL.base_url}{path}", CHANNEL.base_url)


async def lock(environment: str) -> None:
    lines = sorted(map(to_lock_line, await resolve(environment)))
    header = f"# Written by `make lock` from {environment}.txt: archive, how it is installed, SHA-256."
    lock_path(environment).write_text("\n".join([header, *lines, ""]))


async def install_into(environment: str, prefix: Path) -> None:
    if lock_path(environment).exists():
        records = [from_lock_line(line) for line in entries(lock_path(environment))]
    else:
        print(f"No lock for {Subdir.current()}: taking the newest that deps/{environment}.txt allows.")
        records = await resolve(environment)
    print(f"Installing {len(records)} packages into {prefix}", flush=True)
    await install(records, prefix.resolve(), show_progress=sys.stderr.isatty())
    # Licences stay behind in the cache of packages, and ours must be shipped with what we link.
    for path in prefix.glob("conda-meta/*.json"):
        package = json.loads(path.read_text())
        if (licenses := Path(package["extracted_package_dir"], "info/licenses")).is_dir():
            shutil.copytree(licenses, prefix / "licenses" / package["name"], dirs_exist_ok=True)


def download_source(name: str, version: str) -> bytes:
    """A source archive, by way of pip's own settings: its indexes, credentials, proxy and certificates.

    `pip download` would build the package, only to read its metadata. So this borrows pip's finder, which is
    internal to it: deps/bootstrap.txt pins the version.
    """
    pip: Any = importlib.import_module("pip._internal.commands").create_command("download")
    options, _ = pip.parse_args(["--no-binary", name])
    with pip.main_context():
        session = pip.get_default_session(options)
        for candidate in pip._build_package_finder(options, session).find_all_candidates(name):
            if str(candidate.version) == version:
                response = session.get(candidate.link.url_without_fragment, headers={"Accept-Encoding": "identity"})
                response.raise_for_status()
                return bytes(response.content)
    sys.exit(f"pip's indexes have no source archive of {name} {version}")


def unpack_sources(folder: Path) -> None:
    """Leaves each archive's files in FOLDER/NAME."""
    shutil.rmtree(folder, ignore_errors=True)
    for line in entries(DEPS / "sources.txt"):
        name, version, sha256 = line.split()
        archive = download_source(name, version)
        if hashlib.sha256(archive).hexdigest() != sha256:
            sys.exit(f"The source archive of {name} {version} does not have the SHA-256 in deps/sources.txt")
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extraction_filter = getattr(tarfile, "data_filter", None)
            files.extractall(folder)
        (folder / f"{name}-{version}").rename(folder / name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("lock").add_argument("environment")
    installing = commands.add_parser("install")
    installing.add_argument("environment")
    installing.add_argument("prefix", type=Path)
    commands.add_parser("unpack").add_argument("folder", type=Path)
    args = parser.parse_args()
    if args.command == "unpack":
        unpack_sources(args.folder)
        return
    asyncio.run(lock(args.environment) if args.command == "lock" else install_into(args.environment, args.prefix))
    # py-rattler's threads can crash an interpreter that shuts down around them.
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
