"""Progress through a list of prompts."""

import math
import sys
import time
from collections.abc import Callable
from typing import Any

from octavo.outputs import RequestOutput

_LABEL = "Processed prompts"
_WIDTH = 20


class Progress:
    """A bar on standard error, redrawn less often where that is a log; or the caller's own kind of tqdm."""

    def __init__(self, total: int, use_tqdm: bool | Callable[..., Any]) -> None:
        self._tqdm = use_tqdm(total=total, desc=_LABEL) if callable(use_tqdm) else None
        self._draws = bool(use_tqdm) and self._tqdm is None and total > 0 and sys.stderr is not None
        self._interval = 0.1 if self._draws and sys.stderr.isatty() else 2.0
        self._total = total
        self._done = self._read = self._written = 0
        self._start = time.monotonic()
        self._drawn = -math.inf
        self._draw()

    def count(self, output: RequestOutput) -> None:
        self._done += 1
        self._read += len(output.prompt_token_ids)
        self._written += sum(len(choice.token_ids) for choice in output.outputs)
        if self._tqdm is not None:
            self._tqdm.update(1)
        if time.monotonic() >= self._drawn + self._interval:
            self._draw()

    def close(self) -> None:
        if self._tqdm is not None:
            self._tqdm.close()
        self._draw(end="\n")

    def _draw(self, end: str = "") -> None:
        if not self._draws:
            return
        self._drawn = time.monotonic()
        elapsed = max(self._drawn - self._start, 1e-9)
        bar = "#" * (_WIDTH * self._done // self._total)
        speed = f"{self._read / elapsed:.0f} tokens/s in, {self._written / elapsed:.0f} out"
        line = f"{_LABEL} [{bar:{_WIDTH}}] {self._done}/{self._total}, {elapsed:.0f} s, {speed}"
        print(f"\r{line:79}", end=end, file=sys.stderr, flush=True)
