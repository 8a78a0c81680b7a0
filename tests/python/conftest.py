"""Fixtures that all the Python tests share."""

import functools
import os
import signal
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
GPT2 = "openai-community/gpt2"

# A shell starts its background jobs deaf to Ctrl-C, which the tests and their children would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Made absolute now, since some tests change the working directory.
os.environ["OCTAVO_BUILD"] = str(Path(os.environ.get("OCTAVO_BUILD", ROOT / "build")).resolve())


def program(name):
    """A program of the build under test, which OCTAVO_BUILD may name."""
    return Path(os.environ["OCTAVO_BUILD"]).resolve() / "bin" / name


# The Python module of that build.
PACKAGES = program("octavo").parents[1] / "python"
sys.path.insert(0, str(PACKAGES))


def download(model):
    from huggingface_hub import snapshot_download

    patterns = ["*.json", "merges.txt", "model.safetensors"]
    return Path(snapshot_download(model, allow_patterns=patterns, ignore_patterns=["*/*"]))


@pytest.fixture(scope="session")
def chat_model():
    return download(CHAT_MODEL)


@pytest.fixture(scope="session")
def gpt2():
    return download(GPT2)


@pytest.fixture(scope="session")
def vision_model(tmp_path_factory):
    """Gives the folder of a family's tiny checkpoint."""
    from vision_models import save_family

    return functools.cache(lambda family: save_family(family, tmp_path_factory.mktemp(family)))


@pytest.fixture(scope="session")
def test_data():
    """Real configs, tokenizers and templates, which are not ours to ship."""
    if "OCTAVO_TEST_DATA" not in os.environ:
        pytest.skip("OCTAVO_TEST_DATA does not name a folder of real configs, tokenizers and templates")
    return Path(os.environ["OCTAVO_TEST_DATA"])
