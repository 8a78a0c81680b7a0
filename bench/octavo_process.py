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

    def sparse_keys(self) -> SparseKeys:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{self.url}/metrics") as reply:
            return SparseKeys(*map(float, re.findall(rb"^vllm:sparse_prefill_\S+ (\d+)$", reply.read(), re.MULTILINE)))

    def token_times(self, prompt: list[int], max_tokens: int) -> Iterator[float]:
        """When each chunk of a streamed completion arrives."""
        body = {"prompt": prompt, "max_tokens": max_tokens, "ignore_eos": True, "stream": True}
        request = urllib.request.Request(f"{self.url}/v1/completions", json.dumps(body).encode())
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            yield from (time.perf_counter() for line in reply if line.startswith(b"data: {"))


@dataclass
class Octavo:
    program: Path
    device: str

    def command(self, *words: object, **options: object) -> list[str]:
        flags = [f"--{name}={value}" if value is not True else f"--{name}" for name, value in options.items()]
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
                yield Server(ready[1], log)
            finally:
                process.terminate()
                process.communicate()
