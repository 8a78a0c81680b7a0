"""The fuzz targets pass on their seeds, and on every input that once showed a fault."""

import subprocess

import pytest

from conftest import program
from fuzzing import FINDINGS, SEEDS, environment_with_model, write_seeds


@pytest.mark.parametrize("target", SEEDS)
def test_replay(target, tmp_path):
    files = [*write_seeds(target, tmp_path / "seeds").iterdir(), *FINDINGS.glob(f"{target}/*")]
    env = environment_with_model(tmp_path / "model")
    result = subprocess.run(
        [program(f"{target}_fuzzer"), *files], env=env, capture_output=True, timeout=300, check=False
    )
    assert result.returncode == 0, result.stderr.decode(errors="replace")[-1000:]
