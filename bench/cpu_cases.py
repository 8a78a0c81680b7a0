"""The work that the CPU benchmarks time, Octavo's rates at it, and the machine's ceilings."""

import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from limits import Work
from octavo_process import Octavo
from shapes import Config

POSITIONS = 1024

# Of a layer's weight and of the head's, with their scales and zeros.
BITS = {"bf16": (16.0, 16.0), "int8": (8.75, 8.75), "int4": (4.75, 8.75)}


@dataclass(frozen=True)
class Case:
    name: str
    sequences: int
    prompt: int
    steps: int  # Of decoding. With none, the prefill is what is timed.

    @property
    def tokens(self) -> int:
        """In a timed step."""
        return self.sequences * (1 if self.steps else self.prompt)

    def rate(self, prefill_seconds: float, step_seconds: float) -> float:
        return self.tokens / (step_seconds if self.steps else prefill_seconds)

    def describe_use(self, config: Config, scheme: str, rate: float) -> str:
        """The bandwidth and the arithmetic that Octavo needs for a rate."""
        work = Work({"head_dim": config["hidden_size"] // config["num_attention_heads"]} | config)
        position = self.prompt + self.steps // 2 if self.steps else self.prompt // 2
        weights = work.dense_weights(), work.size("vocab_size", "hidden_size")
        saved = sum(count * (16 - bits) / 8 for count, bits in zip(weights, BITS[scheme], strict=True))
        moved = work.bytes_moved(self.sequences, self.tokens, position) - saved
        operations, steps = work.flops(self.sequences, self.tokens, position), rate / self.tokens
        return f"{moved * steps / 1e9:.1f} GB/s, {operations * steps / 1e9:.0f} GOP/s"


CASES = [
    Case("prefill 512", sequences=1, prompt=512, steps=0),
    Case("decode, 1 sequence", sequences=1, prompt=32, steps=64),
    Case("decode, 32 sequences", sequences=32, prompt=16, steps=16),
]


def octavo_flags(scheme: str) -> dict[str, str]:
    return {"dtype": "bfloat16"} | ({} if scheme == "bf16" else {"quantization": scheme})


def octavo_rates(
    octavo: Octavo, folder: Path, scheme: str, cases: list[Case], **flags: object
) -> tuple[list[float], str]:
    """The rate for each case, and the name of the device."""
    with tempfile.NamedTemporaryFile("r") as output:
        command = octavo.command(
            *("bench", "latency", folder),
            device=octavo.device,
            skip_tokenizer_init=True,
            max_model_len=POSITIONS,
            max_num_batched_tokens=max(case.sequences * case.prompt for case in cases),
            max_num_seqs=max(case.sequences for case in cases),
            batch_size=",".join(str(case.sequences) for case in cases),
            input_len=",".join(str(case.prompt) for case in cases),
            output_len=",".join(str(case.steps + 1) for case in cases),
            temperature=0,
            no_enable_prefix_caching=True,  # Or each run takes pages that the system has yet to provide.
            num_iters_warmup=1,
            num_iters=1,
            output_json=output.name,
            **octavo_flags(scheme),
            **flags,
        )
        run = subprocess.run(command, capture_output=True, text=True, check=False)
        if run.returncode != 0:
            raise SystemExit(f"{octavo.program} failed: {run.stderr.strip()}")
        results = json.load(output) if len(cases) > 1 else [json.load(output)]
    pairs = zip(cases, results, strict=True)
    return [case.rate(each["time_to_first_token"], each["decode_step"]) for case, each in pairs], results[0]["device"]


class Ceilings:
    """Compiles cpu_ceilings.cpp for this machine."""

    def __init__(self, scratch: Path, threads: int) -> None:
        source, program = Path(__file__).with_name("cpu_ceilings.cpp"), scratch / "ceilings"
        flags = ["-std=c++20", "-O2", "-march=native", "-ffp-contract=fast", "-pthread"]
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", program], check=True)
        self.command = [str(program), str(threads)]

    def measure(self) -> dict[str, float]:
        ceilings: dict[str, float] = json.loads(subprocess.check_output(self.command))
        return ceilings
