"""A token's bits depend only on the tokens before it: every comparison here is for equality."""

import json
import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from devices import DEVICES, require, serve_ids
from test_plan import error_of, run
from tiny_models import VOCABULARY, save_variant

SMALL_LLAMA = {
    "model_type": "llama",
    "vocab_size": 2003,
    "hidden_size": 256,
    "intermediate_size": 688,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 16384,
}
CONFIGS = {
    "llama": SMALL_LLAMA,
    "qwen3": {**SMALL_LLAMA, "model_type": "qwen3", "head_dim": 128, "dtype": "float16"},
    "gpt2": {"model_type": "gpt2", "vocab_size": 2003, "n_embd": 192, "n_head": 3, "n_layer": 2, "n_positions": 4096},
    # Two layers of Llama-3.1-8B, which take the kernels that are tuned for it.
    "llama-8b-width": {
        **SMALL_LLAMA,
        "vocab_size": 128256,
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
    },
}
# With the length of the long prompt.
CASES = [("cpu", "llama", 700), ("cpu", "gpt2", 300)]
CASES += [("cuda", "llama", 3000), ("cuda", "qwen3", 3000), ("cuda", "gpt2", 3000), ("cuda", "llama-8b-width", 9000)]
# Tiny checkpoints, since made-up weights have no sinks or biases. These two have every kind of layer between them.
CASES += [("cpu", "gpt-oss-mxfp4", 300), ("cpu", "qwen3.5-moe-multimodal", 300)]
OTHER_FAMILIES = ["mistral", "phi3", "gemma2", "gemma3", "mixtral", "qwen3-moe", "gpt-oss", "qwen3.5"]
CASES += [("cuda", name, 3000) for name in ["gpt-oss-mxfp4", "qwen3.5-moe-multimodal", "gemma2"]]
SAMPLING = [
    {"temperature": 0},
    {"temperature": 0.8, "seed": 0},
    {
        "temperature": 1.2,
        "seed": 1,
        "top_k": 500,
        "top_p": 0.9,
        "min_p": 0.01,
        "frequency_penalty": 0.5,
        "repetition_penalty": 1.2,
    },
]


def make_request(length, sampling, seed, max_tokens=40):
    prompt = random.Random(seed).choices(range(VOCABULARY - 1), k=length)
    return {
        "prompt": prompt,
        "max_tokens": max_tokens,
        "ignore_eos": True,
        "logprobs": 3,
        "return_token_ids": True,
        **sampling,
    }


def answer(server, request):
    choice = server.post("/v1/completions", request)["choices"][0]
    return choice["token_ids"], choice["logprobs"]["token_logprobs"], choice["logprobs"]["top_logprobs"]


def answer_together(server, requests):
    with ThreadPoolExecutor(len(requests)) as pool:
        return list(pool.map(lambda request: answer(server, request), requests))


def check_preemption(model, server, index):
    """Copies of a short prompt outgrow the cache together, so the last of them must be preempted."""
    request, (tokens, logprobs, _) = model.requests[index], model.alone[index]
    before = server.metrics()["vllm:num_preemptions_total"]
    choices = server.post("/v1/completions", {**request, "prompt": [request["prompt"]] * model.crowd})["choices"]
    assert server.metrics()["vllm:num_preemptions_total"] > before
    assert all((c["token_ids"], c["logprobs"]["token_logprobs"]) == (tokens, logprobs) for c in choices)


def check_scoring(model, server):
    for request, (tokens, logprobs, top) in zip(model.requests, model.alone, strict=True):
        scoring = {"prompt": request["prompt"] + tokens, "echo": True, "max_tokens": 0, "logprobs": 3}
        scored = server.post("/v1/completions", scoring)["choices"][0]["logprobs"]
        assert scored["token_logprobs"][-len(tokens) :] == logprobs
        assert scored["top_logprobs"][-len(tokens) :] == top


class Deployment:
    """One model on one device, with what some requests give alone on a cold server."""

    def __init__(self, folder, device, name, long):
        require(device)
        self.folder, self.device = folder, device
        self.crowd = (long + 300) // 32
        self.flags = ["--max-model-len", long + 300]
        if name in CONFIGS:
            (folder / "config.json").write_text(json.dumps(CONFIGS[name]))
            self.flags += ["--load-format", "dummy"]
        else:
            save_variant(name, folder)
            longer = {"max_position_embeddings": 4096}
            self.flags += ["--hf-overrides", json.dumps({"text_config": longer} if "multimodal" in name else longer)]
        shapes = [(length, sampling) for length in (5, 200, long) for sampling in SAMPLING]
        self.requests = [make_request(*shape, seed) for seed, shape in enumerate(shapes)]
        with self.serve("--no-enable-prefix-caching") as server:
            self.alone = [answer(server, request) for request in self.requests]

    def serve(self, *flags, env=None):
        return serve_ids(self.folder, self.device, *self.flags, *flags, env=env)

    def tight_cache(self, *flags):
        """In pages: the fewest that hold the context."""
        plan = run("plan", self.folder, "--device", self.device, *self.flags, *flags, "--num-gpu-blocks-override", 1)
        pages = int(re.search(r"raise --num-gpu-blocks-override to (\d+)", error_of(plan))[1])
        # States do not grow, so a dozen sequences must run before they outgrow what is too little for one more.
        return max(pages, 240) if "of state" in plan.stdout else pages


@pytest.fixture(scope="module", params=CASES, ids=lambda case: f"{case[0]}-{case[1]}")
def model(request, tmp_path_factory):
    return Deployment(tmp_path_factory.mktemp("model"), *request.param)


@pytest.mark.parametrize("name", OTHER_FAMILIES)
@pytest.mark.parametrize("device", DEVICES)
def test_everything_at_once(tmp_path, device, name):
    """For families made of the same ops as those that take each test below."""
    model = Deployment(tmp_path, device, name, 300 if device == "cpu" else 3000)
    with model.serve("--block-size", 16, "--max-num-batched-tokens", 37, env={"OCTAVO_NUM_THREADS": "3"}) as server:
        for _ in range(2):
            assert answer_together(server, model.requests) == model.alone
        assert server.metrics()["vllm:prefix_cache_hits_total"] > 0
        check_scoring(model, server)
    flags = ["--block-size", 16, "--no-enable-prefix-caching"]
    with model.serve(*flags, "--num-gpu-blocks-override", model.tight_cache(*flags)) as server:
        check_preemption(model, server, 0)


def test_a_long_answer_alone_among_31_others_and_from_a_warm_cache(tmp_path):
    model = Deployment(tmp_path, "cpu", "llama", 200)
    request = make_request(90, SAMPLING[0], 50, max_tokens=200)
    others = [make_request(3 + 7 * i, SAMPLING[i % 3], 100 + i, max_tokens=20 + 6 * i) for i in range(31)]
    with model.serve() as server:
        alone = answer(server, request)
        assert answer(server, request) == alone
        assert answer_together(server, [*others, {**request, "cache_salt": "cold"}])[-1] == alone


def test_among_63_others(model):
    lengths = random.Random(0).choices(range(1, 120), k=63)
    others = [make_request(n, SAMPLING[i % 3], 100 + i, max_tokens=40 + n) for i, n in enumerate(lengths)]
    with model.serve("--no-enable-prefix-caching") as server:
        assert answer_together(server, others + model.requests)[63:] == model.alone
        # The prompts of one request enter the same step, whatever the timing.
        crowd = [other["prompt"] for other in others]
        for request, (tokens, logprobs, _) in list(zip(model.requests, model.alone, strict=True))[3:5]:
            choice = server.post("/v1/completions", {**request, "prompt": [*crowd, request["prompt"]]})["choices"][63]
            assert (choice["token_ids"], choice["logprobs"]["token_logprobs"]) == (tokens, logprobs)


@pytest.mark.parametrize("chunk", [1, 7, 64, 333])
def test_any_chunk_size(model, chunk):
    count = 7 if chunk == 1 else len(model.requests)
    with model.serve("--max-num-batched-tokens", chunk) as server:
        assert answer_together(server, model.requests[:count]) == model.alone[:count]


def test_any_page_size(model):
    with model.serve("--block-size", 128) as server:
        assert answer_together(server, model.requests) == model.alone


def test_cached(model):
    with model.serve("--block-size", 16) as server:
        for request, alone in zip(model.requests, model.alone, strict=True):
            answer(server, {**request, "prompt": request["prompt"][: len(request["prompt"]) // 2]})
            assert answer(server, request) == alone
            assert answer(server, request) == alone
            usage = server.post("/v1/completions", {**request, "max_tokens": 1})["usage"]
            assert usage["prompt_tokens_details"]["cached_tokens"] == (len(request["prompt"]) - 1) // 16 * 16


@pytest.mark.parametrize("caching", ["--enable-prefix-caching", "--no-enable-prefix-caching"])
def test_after_preemption(model, caching):
    flags = ["--block-size", 16, caching]
    with model.serve(*flags, "--num-gpu-blocks-override", model.tight_cache(*flags)) as server:
        for index in range(len(SAMPLING)):
            check_preemption(model, server, index)
        assert answer_together(server, model.requests) == model.alone
        server.wait_until_idle()


@pytest.mark.parametrize("threads", [1, 3, 8])
def test_any_thread_count(model, threads):
    if model.device != "cpu":
        pytest.skip("only the CPU back end computes with threads")
    with model.serve(env={"OCTAVO_NUM_THREADS": str(threads)}) as server:
        assert answer_together(server, model.requests) == model.alone


def test_scoring_gives_the_logprobs_of_generating(model):
    with model.serve() as server:
        check_scoring(model, server)


def test_the_answers_depend_on_the_prompt(model):
    """Or the equalities above would show nothing."""
    request = model.requests[-3]
    with model.serve() as server:
        assert answer(server, {**request, "prompt": [VOCABULARY - 1, *request["prompt"][1:]]})[1] != model.alone[-3][1]
