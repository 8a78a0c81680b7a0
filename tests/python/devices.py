"""Runs a test on each back end, skipping one whose device this machine lacks."""

import functools
import json
import os
import tempfile
from pathlib import Path

import pytest

from server import serve

DEVICES = ["cpu", "cuda"]
# A rank on each GPU, if there are enough.
SHARING = {"OCTAVO_CUDA_SHARE_GPUS": "1"}


@functools.cache
def why_unavailable(device):
    with tempfile.TemporaryDirectory() as folder:
        config = {"model_type": "gpt2", "n_layer": 1, "n_embd": 64, "n_head": 1, "vocab_size": 64}
        Path(folder, "config.json").write_text(json.dumps(config))
        try:
            with serve_ids(folder, device, "--load-format", "dummy"):
                return None
        except RuntimeError as error:
            return str(error).splitlines()[-1]


def require(device):
    if device == "cpu" or not (reason := why_unavailable(device)):
        return
    if os.environ.get("OCTAVO_REQUIRE_DEVICE") == device:
        pytest.fail(reason)
    pytest.skip(f"no {device} device: {reason}")


def serve_ids(model, device, *flags, env=None, **options):
    """A server that takes and gives token ids, with a cache that leaves the device to other tests too."""
    size = [] if "--num-gpu-blocks-override" in flags else ["--kv-cache-memory-bytes", 2**30]
    return serve(
        model, "--device", device, "--skip-tokenizer-init", *size, *flags, env=SHARING | (env or {}), **options
    )
