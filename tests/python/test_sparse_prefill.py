"""Sparse prefill: its masks, how far the rule holds with it, its files and the search for them."""

import json

import pytest

from devices import DEVICES, require, serve_ids
from server import serve
from sparse_reference import DENSE_END, SHORTEST_CHUNK, sparse_logprobs
from test_determinism import SAMPLING, answer, answer_together, make_request
from test_plan import error_of, run, table_of
from tiny_models import VARIANTS, errors, random_tokens, reference_logprobs, save_variant, score

START, CHUNK = 256, 512
CHUNKS = ["--sparse-prefill-start", START, "--sparse-prefill-chunk", CHUNK, "--max-num-seqs", 16]
SHARE = 0.1  # Random weights scatter the diagonals, so that 0.3 would keep every key.
AUTO = ["--sparse-prefill", "auto", "--sparse-prefill-share", SHARE, *CHUNKS]
TOKENS = random_tokens(START + 2 * CHUNK + 340)
TOLERANCE = 1e-4
LINES = "vertical_and_slash"
PATTERNS = [
    [[LINES, 60, 102], ["stream_llm", 20, 150], [LINES, 1, 1], [LINES, 300, 101]],
    [["stream_llm", 0, 1], [LINES, 31, 104], [LINES, 5000, 100], [LINES, 200, 100]],
]


def save(name, folder):
    model_type, fields = VARIANTS[name]
    return save_variant(name, folder, (model_type, fields | {"max_position_embeddings": 2048}))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save("qwen3", tmp_path_factory.mktemp("model"))


def write(path, layers):
    path.write_text(json.dumps(layers))
    return ["--sparse-prefill", "minference", "--sparse-prefill-config", path]


def from_file(folder):
    return [*write(folder / "patterns.json", [{str(n): [*p, 1] for n, p in enumerate(ps)} for ps in PATTERNS]), *CHUNKS]


def density(server):
    metrics = server.metrics()
    return metrics["vllm:sparse_prefill_kept_keys_total"] / metrics["vllm:sparse_prefill_causal_keys_total"]


@pytest.mark.parametrize("ranks", [[], ["-tp", 2], ["-pp", 2]], ids=str)
def test_a_file_of_patterns_against_the_reference(model, tmp_path, ranks):
    with serve_ids(model, "cpu", "--dtype", "float32", *from_file(tmp_path), *ranks) as server:
        scores = score(server, TOKENS, top=2)
        assert 0.2 < density(server) < 0.8
    assert errors(scores, sparse_logprobs(model, TOKENS, PATTERNS, START, CHUNK)).max() < TOLERANCE
    assert errors(scores, reference_logprobs(model, TOKENS)).max() > 100 * TOLERANCE


def test_auto_against_the_reference(model):
    with serve_ids(model, "cpu", "--dtype", "float32", *AUTO) as server:
        scores = score(server, TOKENS, top=2)
        assert 0.3 < density(server) < 0.8
    assert errors(scores, sparse_logprobs(model, TOKENS, [[["auto", SHARE]] * 4] * 2, START, CHUNK)).max() < TOLERANCE


@pytest.mark.parametrize("name", ["gemma2", "gpt-oss", "qwen3.5"])
@pytest.mark.parametrize("flags", [["auto", "--sparse-prefill-share", 1], ["minference"]], ids=str)
def test_a_budget_that_keeps_everything_is_dense(tmp_path, name, flags):
    with serve_ids(save(name, tmp_path), "cpu", "--dtype", "float32", "--sparse-prefill", *flags, *CHUNKS) as server:
        scores = score(server, TOKENS)
        assert density(server) == 1
    with serve_ids(tmp_path, "cpu", "--dtype", "float32") as server:
        assert scores == pytest.approx(score(server, TOKENS), abs=TOLERANCE)


@pytest.mark.parametrize("device", DEVICES)
def test_only_the_chunks_of_a_prompt_are_sparse(model, device):
    require(device)
    short = make_request(START + SHORTEST_CHUNK + DENSE_END - 1, SAMPLING[0], seed=0, max_tokens=CHUNK)
    with serve_ids(model, device) as server:
        dense, dense_scores = answer(server, short), score(server, TOKENS)
    with serve_ids(model, device, *AUTO) as server:
        assert answer(server, short) == dense
        same = {row for (row, token), logprob in score(server, TOKENS).items() if dense_scores[row, token] == logprob}
    assert set(range(START)) <= same and len(same) < len(TOKENS) - CHUNK


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("name", "flags"), [("qwen3", ["--kv-cache-dtype", "fp8"]), ("qwen3.5", []), ("gemma2", [])])
def test_a_prompt_has_one_answer(tmp_path, device, name, flags):
    require(device)
    flags = [*AUTO, *flags, "--max-model-len", 1900]
    # They begin alike, and end in different places of one chunk.
    requests = [make_request(length, SAMPLING[1], seed=0, max_tokens=300) for length in (600, 1100, 1280, 1350, 1600)]
    with serve_ids(save(name, tmp_path), device, *flags, "--no-enable-prefix-caching") as server:
        alone = [answer(server, request) for request in requests]
        # What was generated densely is a sparse chunk when it comes back in a prompt.
        requests.append(requests[0] | {"prompt": requests[0]["prompt"] + alone[0][0]})
        alone.append(answer(server, requests[-1]))
    with serve_ids(tmp_path, device, *flags, "--max-num-batched-tokens", 1500) as server:
        assert [answer(server, request) for request in requests] == alone
        assert answer_together(server, requests * 2) == alone * 2
        assert server.metrics()["vllm:prefix_cache_hits_total"] > 0


@pytest.mark.parametrize("device", DEVICES)
def test_a_preempted_sequence_goes_on_as_it_would_have(model, device):
    require(device)
    request = make_request(700, SAMPLING[0], seed=0, max_tokens=600)
    small = ["--num-gpu-blocks-override", 100, "--max-model-len", 1300, "--no-enable-prefix-caching"]
    with serve_ids(model, device, *AUTO, *small) as server:
        tokens, logprobs, _ = answer(server, request)
        choices = server.post("/v1/completions", {**request, "prompt": [request["prompt"]] * 2})["choices"]
        assert server.metrics()["vllm:num_preemptions_total"] > 0
    assert [(c["token_ids"], c["logprobs"]["token_logprobs"]) for c in choices] == [(tokens, logprobs)] * 2


def plan(model, *flags):
    return run("plan", model, "--device", "cpu", "--max-model-len", 1024, *flags)


def test_minferences_own_files(test_data):
    files = sorted((test_data / "minference").glob("*.json"))
    assert len(files) >= 2
    for file in files:
        fits, other = ("Llama-3.1-8B", "Qwen2.5-7B")[:: 1 if file.name.startswith("Llama") else -1]
        flags = ["--sparse-prefill", "minference", "--sparse-prefill-config", file, "--quantization", "int4"]
        assert "Longest context" in table_of(plan(test_data / "configs" / fits, *flags))
        error = error_of(plan(test_data / "configs" / other, *flags))
        assert "28 attention layers of 28 heads, but the model has 32 of 32" in error or (
            "32 attention layers of 32 heads, but the model has 28 of 28" in error
        )


HEAD = [LINES, 10, 20, 0.5]


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ({}, "is not a list with an object of patterns for each layer"),
        ([{}], "is for 1 attention layers of 4 heads, but the model has 2 of 4"),
        ([{"4": HEAD}, {}], "is for 2 attention layers of 5 heads, but the model has 2 of 4"),
        ([{"0": HEAD, "1": HEAD}] * 2, "is for 2 attention layers of 2 heads, but the model has 2 of 4"),
        ([{}, {"-1": HEAD}], 'layer 1, head "-1": "-1" is not the number of a head'),
        ([{"0": ["dilated1", 1, 1, 1]}, {}], 'the pattern "dilated1" is not one of stream_llm, vertical_and_slash'),
        ([{"0": [LINES, 1.5, 1, 1]}, {}], "1.5 is not a whole number of 0 or more"),
        ([{"0": ["stream_llm", 4, 0, 1]}, {}], "0 is not a whole number of 1 or more"),
        ([{"0": LINES}, {}], "is not of the form [pattern, a, b, score]"),
    ],
)
def test_a_bad_file_is_refused(model, tmp_path, layers, message):
    assert message in error_of(plan(model, *write(tmp_path / "patterns.json", layers)))


def test_a_file_may_leave_heads_out(model, tmp_path):
    assert plan(model, *write(tmp_path / "patterns.json", [{"2": ["block_sparse", 8, 1, 0]}, {}])).returncode == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--sparse-prefill", "yes"], "--sparse-prefill must be one of minference, auto, not 'yes'"),
        (["--sparse-prefill-config", "x.json"], "--sparse-prefill-config needs --sparse-prefill minference"),
        (["--sparse-prefill-share", 0.5], "--sparse-prefill-share needs --sparse-prefill auto"),
        (["--sparse-prefill-start", 0], "--sparse-prefill-start needs --sparse-prefill"),
        ([*AUTO, "--sparse-prefill-share", 0], "--sparse-prefill-share must be above 0 and at most 1, not 0"),
        ([*AUTO, "--sparse-prefill-chunk", 300], "--sparse-prefill-chunk must be a multiple of 128 from 256"),
        ([*AUTO, "--max-num-batched-tokens", 512], "--sparse-prefill-chunk 512 and --max-num-seqs 16 need 528"),
    ],
)
def test_bad_flags_are_refused(model, flags, message):
    assert message in error_of(plan(model, *flags))


def test_the_search_writes_a_file_that_serves(chat_model, tmp_path):
    file = tmp_path / "found.json"
    flags = ["--device", "cpu", "--kv-cache-memory-bytes", 2**28, "--output", file, "--budget", 256, *CHUNKS]
    assert "lower --sparse-prefill-start" in error_of(run("sparse-search", chat_model, *flags, "--input-len", 400))
    result = run("sparse-search", chat_model, *flags, "--input-len", START + CHUNK)
    assert result.returncode == 0, result.stderr
    layers = json.loads(file.read_text())
    assert [list(layer) for layer in layers] == [[str(head) for head in range(9)]] * 30
    heads = [head for layer in layers for head in layer.values()]
    assert len({tuple(head[:3]) for head in heads}) > 2
    assert sum(head[3] for head in heads) / len(heads) > 0.9
    assert plan(chat_model, "--sparse-prefill", "minference", "--sparse-prefill-config", file).returncode == 0


def test_the_search_spends_a_density_unevenly(chat_model, tmp_path):
    file, length, density = tmp_path / "found.json", START + 2 * CHUNK + DENSE_END, 0.5
    flags = ["--device", "cpu", "--kv-cache-memory-bytes", 2**28, *CHUNKS]
    search = ["sparse-search", chat_model, *flags, "--output", file, "--input-len", length, "--density", density]
    assert "not both" in error_of(run(*search, "--budget", 256))
    assert run(*search).returncode == 0
    heads = [tuple(head[:3]) for layer in json.loads(file.read_text()) for head in layer.values()]
    assert {("stream_llm", 16, 128), ("stream_llm", 16, 1024), (LINES, 256, 100)} <= set(heads)
    with serve(chat_model, *flags, "--sparse-prefill", "minference", "--sparse-prefill-config", file) as server:
        server.post("/v1/completions", {"prompt": random_tokens(length), "max_tokens": 1})
        metrics = server.metrics()
    kept = metrics["vllm:sparse_prefill_kept_keys_total"] / metrics["vllm:sparse_prefill_causal_keys_total"]
    assert 0.8 * density < kept <= density
