"""Runs the octavo program for a benchmark."""

import json
import re
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Made once, since Python 3.12 and later read the system's certificates for each, and that would be timed.
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass
class SparseKeys:
    kept: float
    causal: float

    def since(self, earlier: "SparseKeys") -> "SparseKeys":
        return SparseKeys(self.kept - earlier.kept, self.causal - earlier.causal)

    def describe(self) -> str:
        return f", keeping {self.kept / self.causal:.1%} in the sparse chunks" if self.causal else ""


@dataclass
class Server:
    url: str
    log: str
    pid: int

    def lines(self, path: str, body: object = None) -> Iterator[bytes]:
        """Of the reply, as they come. With a body it is a POST."""
        request = urllib.request.Request(self.url + path, None if body is None else json.dumps(body).encode())
        with OPENER.open(request) as reply:
            yield from reply

    def post(self, path: str, body: object) -> Any:
        return json.loads(b"".join(self.lines(path, body)))

    def counters(self, *names: str) -> list[int]:
        """Metrics, named without "vllm:" and "_total". One that the server lacks is 0."""
        found = dict(
            re.findall(r"^vllm:(\w+)_total\S* (\d+)$", b"".join(self.lines("/metrics")).decode(), re.MULTILINE)
        )
        return [int(found.get(name, 0)) for name in names]

    def sparse_keys(self) -> SparseKeys:
        return SparseKeys(*self.counters("sparse_prefill_kept_keys", "sparse_prefill_causal_keys"))

    def guesses(self) -> list[int]:
        """Those that were made, and those that held."""
        return self.counters("spec_decode_num_draft_tokens", "spec_decode_num_accepted_tokens")

    def token_times(self, prompt: list[int], max_tokens: int) -> Iterator[float]:
        """When each chunk of a streamed completion arrives."""
        body = {"prompt": prompt, "max_tokens": max_tokens, "ignore_eos": True, "stream": True}
        yield from (time.perf_counter() for line in self.lines("/v1/completions", body) if line.startswith(b"data: {"))


@dataclass
class Octavo:
    program: Path
    device: str

    def command(self, *words: object, **options: object) -> list[str]:
        flags: list[str] = []
        for name, value in options.items():
            values = value if isinstance(value, list) else [] if value is True else None
            flags += [f"--{name}={value}"] if values is None else [f"--{name}", *values]
        return [str(self.program), *map(str, words), *flags]

    def bench(self, kind: str, **options: object) -> Any:
        with tempfile.NamedTemporaryFile("r") as output:
            subprocess.run(self.command("bench", kind, output_json=output.name, **options), check=True)
            return json.load(output)

    def bench_engine(self, kind: str, model: Path, **options: object) -> Any:
        return self.bench(
            kind, model=model, device=self.device, load_format="dummy", skip_tokenizer_init=True, **options
        )

    @contextmanager
    def serve(self, model: Path | str, with_tokenizer: bool = False, **options: object) -> Iterator[Server]:
        if not with_tokenizer:
            options["skip_tokenizer_init"] = True
        command = self.command("serve", model, device=self.device, port=0, **options)
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                log = ""
                while not (ready := re.search(r"Serving .* at (\S+)", log)):
                    if process.stderr is None or not (line := process.stderr.readline()):
                        raise RuntimeError(f"the server did not start:\n{log}")
                    log += line
                yield Server(ready[1], log, process.pid)
            finally:
                process.terminate()
                process.communicate()
