"""A compiler launcher with which a copy of the checkout builds in seconds.

It gives ccache the paths that the build under test had, so the objects are found rather than compiled again. All
else, from configuring to linking, happens in the copy.
"""

import os
import re
import sys
from pathlib import Path

if "CMakeScratch" in Path.cwd().parts:  # One of CMake's own checks.
    os.execv(sys.argv[1], sys.argv[1:])

root = Path(__file__).resolve().parents[2]
copy = re.search(r"^CMAKE_HOME_DIRECTORY:INTERNAL=(.*)", Path("CMakeCache.txt").read_text(), re.MULTILINE)[1]
words = [word.replace(f"{Path.cwd()}/deps", f"{root}/build/deps").replace(copy, str(root)) for word in sys.argv[1:]]
ccache = root / "build/deps/build/bin/ccache"
os.execv(ccache, [ccache, *words])
