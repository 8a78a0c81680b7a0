"""Prefix caching with every kind of layer, and the host's memory behind the cache."""

import json
import random
import shutil

import pytest

from devices import DEVICES, require, serve_ids
from server import serve

SMALL = {
    "vocab_size": 1009,
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 4,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "max_position_embeddings": 4096,
}
CONFIGS = {
    "full": {**SMALL, "model_type": "llama"},
    "window": {**SMALL, "model_type": "mistral", "sliding_window": 100},
    "mixed": {**SMALL, "model_type": "gemma3_text", "sliding_window": 100, "sliding_window_pattern": 4},
    "recurrent": {
        **SMALL,
        "model_type": "qwen3_5_text",
        "linear_num_key_heads": 1,
        "linear_num_value_heads": 2,
        "linear_key_head_dim": 64,
        "linear_value_head_dim": 64,
    },
}


class Model:
    def __init__(self, folder, device, name):
        self.folder, self.device, self.name = folder, device, name

    def serve(self, *flags):
        return serve_ids(self.folder, self.device, "--load-format", "dummy", *flags)

    def answer_cold(self, prompts, **fields):
        with self.serve("--no-enable-prefix-caching") as server:
            return [ask(server, prompt, **fields)[0][0] for prompt in prompts]


@pytest.fixture(scope="module", params=[(device, name) for device in DEVICES for name in CONFIGS], ids="-".join)
def model(request, tmp_path_factory):
    device, name = request.param
    require(device)
    folder = tmp_path_factory.mktemp(name)
    (folder / "config.json").write_text(json.dumps(CONFIGS[name]))
    return Model(folder, device, name)


def tokens(count, seed):
    return random.Random(seed).choices(range(1000), k=count)


def ask(server, *prompts, max_tokens=4):
    """Each prompt's tokens and logprobs, and how many prompt tokens came from the cache in all."""
    request = {"prompt": prompts, "max_tokens": max_tokens, "temperature": 0, "ignore_eos": True, "logprobs": 2}
    reply = server.post("/v1/completions", {**request, "return_token_ids": True})
    answers = [(choice["token_ids"], choice["logprobs"]["top_logprobs"]) for choice in reply["choices"]]
    return answers, reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_289_prompts_share_a_prefix_longer_than_the_window(model):
    prompts = [tokens(546, 0) + tokens(20 + index % 30, 1 + index) for index in range(289)]
    cold = model.answer_cold(prompts[::24])
    with model.serve() as server:
        together, cached = ask(server, *prompts)
        assert cached >= (289 - 2) * 544
        assert together[::24] == cold

    with model.serve() as server:
        answers, cached = zip(*(ask(server, prompt) for prompt in prompts), strict=True)
        assert min(cached[2:]) >= 512
        assert [answer for [answer] in answers] == together


def test_a_conversation_resumes_where_its_last_prompt_ended(model):
    turns = [tokens(700, 0)[:length] for length in (210, 430, 700)]
    cold = model.answer_cold(turns)
    with model.serve() as server:
        assert [ask(server, turn) for turn in turns] == [([cold[0]], 0), ([cold[1]], 208), ([cold[2]], 416)]


@pytest.mark.parametrize("flag", ["--kv-offloading-size", "--swap-space"])
def test_an_evicted_prefix_comes_back_from_the_host(model, flag):
    prompts = [tokens(601, seed) for seed in range(6)]
    cold = model.answer_cold(prompts)
    pages = 60 if model.name == "window" else 200
    with model.serve("--num-gpu-blocks-override", pages, "--max-model-len", 620, flag, 0.1) as server:
        assert [ask(server, prompt) for prompt in prompts] == [([answer], 0) for answer in cold]
        assert ask(server, prompts[0]) == (cold[:1], 592)
        assert server.metrics()["vllm:kv_offload_pages_loaded_total"] > 0
        # Now pages move while others run.
        assert ask(server, *prompts) == (cold, 592 * 6)
        server.wait_until_idle()


@pytest.mark.parametrize("caching", ["--enable-prefix-caching", "--no-enable-prefix-caching"])
def test_preempted_pages_wait_on_the_host(model, caching):
    prompts = [tokens(100, seed) for seed in range(8)]
    cold = model.answer_cold(prompts, max_tokens=400)
    pages = {"full": 80, "window": 50, "mixed": 150, "recurrent": 200}[model.name]
    flags = ["--max-model-len", 500, "--max-num-batched-tokens", 64, "--kv-offloading-size", 0.1, caching]
    with model.serve(*flags, "--num-gpu-blocks-override", pages) as server:
        assert ask(server, *prompts, max_tokens=400)[0] == cold
        metrics = server.metrics()
        assert metrics["vllm:num_preemptions_total"] > 0 and metrics["vllm:kv_offload_pages_loaded_total"] > 0


def test_window_layers_give_their_pages_back(test_data, tmp_path):
    shutil.copy(test_data / "configs/gemma-3-27b-it/config.json", tmp_path)
    cache_bytes, length = 32 * 2**30, 32768
    flags = ["--device", "stub", "--load-format", "dummy", "--skip-tokenizer-init"]
    with serve(tmp_path, *flags, "--kv-cache-memory-bytes", cache_bytes) as server:
        request = {"prompt": [5] * length, "max_tokens": 50_000, "ignore_eos": True, "stream": True}
        with server.open_stream("/v1/completions", request) as response:
            assert response.readline().startswith(b"data: ")
            held = server.metrics()["vllm:kv_cache_usage_perc"] * cache_bytes
    layers, kv_heads, head_dim = 62, 16, 128
    assert 0.15 < held / (length * layers * kv_heads * head_dim * 2 * 2) <= 0.25
