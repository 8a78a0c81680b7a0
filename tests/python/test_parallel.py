"""Several ranks on one host compute what one does, keep the rule, and end together."""

import json
import os
import re
import signal
import time
from types import SimpleNamespace

import pytest
import torch

from devices import DEVICES, require, serve_ids
from processes import children_of, named_shared_memory, wait_until_gone
from quantized import save_quantized
from quantized_cases import CASES, MODELS, TOKENS, TOLERANCE
from server import HttpError
from test_determinism import SAMPLING, answer, answer_together, check_preemption, check_scoring, make_request
from test_plan import LLAMA, error_of, run, table_of
from tiny_models import VARIANTS, edit_tensors, make_model, save_variant, score

# Tensor ranks, and stages.
LAYOUTS = {"tp2": (2, 1), "tp4": (4, 1), "pp2": (1, 2), "tp2-pp2": (2, 2)}
# What lets four ranks share a tiny model. KV heads stay fewer, and 160 columns make unequal shares.
FOR_FOUR = {
    "num_attention_heads": 4,
    "n_head": 4,
    "linear_num_value_heads": 4,
    "moe_intermediate_size": 128,
    "shared_expert_intermediate_size": 256,
}
# One of each kind of layer and of sharing, since ranks take seconds to start on a GPU.
CUDA_MODELS = ["gpt2", "gemma2", "gpt-oss-mxfp4", "qwen3.5-moe-multimodal"]
CUDA_MODELS += ["gptq-ordered", "awq-shared-expert", "w8a8", "fp8-blocks-experts"]


def for_four(model_type, fields):
    if "text_config" in fields:
        return model_type, fields | {"text_config": for_four(model_type, fields["text_config"])[1]}
    wider = {"intermediate_size": 160} if fields.get("intermediate_size") == 96 else {}
    return model_type, fields | wider | {key: value for key, value in FOR_FOUR.items() if key in fields}


def save(name, folder):
    """A tiny model or a quantized case, by its name."""
    if name in VARIANTS:
        return save_variant(name, folder, for_four(*VARIANTS[name]))
    case = CASES[name]
    model = make_model(*for_four(*MODELS[case.model]))
    save_quantized(model, folder / "packed", folder / "dense", case.scheme, case.exceptions)
    return folder / "packed"


def flags_of(layout):
    return ["-tp", LAYOUTS[layout][0], "-pp", LAYOUTS[layout][1]] if layout else []


def serve_ranks(folder, device, layout, *flags, **options):
    return serve_ids(folder, device, *flags_of(layout), *flags, **options)


def logprobs(folder, device, layout, *flags):
    with serve_ranks(folder, device, layout, *flags) as server:
        return torch.tensor(list(score(server, TOKENS).values()))


def check_in_float32(folder, layouts, *flags):
    alone = logprobs(folder, "cpu", None, "--dtype", "float32", *flags)
    for layout in layouts:
        error = (logprobs(folder, "cpu", layout, "--dtype", "float32", *flags) - alone).abs().max()
        print(f"{layout}: largest difference {error:.2e}")
        assert error <= (0 if layout == "pp2" else TOLERANCE), layout


@pytest.mark.parametrize("name", VARIANTS)
def test_every_family_in_float32(tmp_path, name):
    check_in_float32(save(name, tmp_path), LAYOUTS)


@pytest.mark.parametrize("name", CASES)
def test_every_quantized_layout_in_float32(tmp_path, name):
    check_in_float32(save(name, tmp_path), ["tp4", "tp2-pp2"])


@pytest.mark.parametrize("name", ["smollm2", "opt", "mixtral", "gpt-oss", "qwen3.5-moe-multimodal"])
@pytest.mark.parametrize("recipe", ["fp8", "int8", "int4"])
def test_quantizing_while_loading_gives_the_same_weights(tmp_path, name, recipe):
    check_in_float32(save(name, tmp_path), ["tp4", "tp2-pp2"], "--quantization", recipe)


@pytest.mark.parametrize(
    ("device", "name"), [("cpu", "w8a8"), ("cpu", "awq-shared-expert")] + [("cuda", name) for name in CUDA_MODELS]
)
def test_in_16_bits(tmp_path, device, name):
    """Against float32, the mean error is at most 1.5 times that of one rank. Stages change no bit."""
    require(device)
    folder = save(name, tmp_path)
    exact = logprobs(folder, "cpu", None, "--dtype", "float32")
    alone = logprobs(folder, device, None)
    assert logprobs(folder, device, "pp2").equal(alone)
    for layout in ("tp2", "tp4"):
        ratio = (logprobs(folder, device, layout) - exact).abs().mean() / (alone - exact).abs().mean()
        print(f"{layout}: mean error of one rank {(alone - exact).abs().mean():.2e}; ratio {ratio:.2f}")
        assert ratio <= 1.5, layout


def some_requests(long):
    requests = [make_request(length, SAMPLING[length % 3], length, max_tokens=14) for length in (5, 1, 41, long)]
    return [*requests, make_request(9, SAMPLING[1], 0, max_tokens=6) | {"allowed_token_ids": list(range(7, 500, 3))}]


@pytest.mark.parametrize("name", ["gpt-oss-mxfp4", "qwen3.5-moe-multimodal"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("device", DEVICES)
def test_equal_bits_across_batching_chunking_cache_hits_and_preemption(tmp_path, device, layout, name):
    require(device)
    folder = save(name, tmp_path)
    model = SimpleNamespace(requests=some_requests(300), crowd=36)
    with serve_ranks(folder, device, layout, "--no-enable-prefix-caching") as server:
        model.alone = [answer(server, request) for request in model.requests]
        # On a GPU, a step this large is summed by another route.
        long = model.requests[3]
        choices = server.post("/v1/completions", long | {"prompt": [long["prompt"]] * 8, "max_tokens": 2})["choices"]
        assert all(choice["logprobs"]["token_logprobs"] == model.alone[3][1][:2] for choice in choices)
    # Recurrent states do not grow, so only the other model can outgrow its cache.
    tight = ["--num-gpu-blocks-override", 60, "--kv-offloading-size", 0.05] if name.startswith("gpt") else []
    with serve_ranks(folder, device, layout, "--max-num-batched-tokens", 37, *tight) as server:
        for _ in range(2):
            assert answer_together(server, model.requests) == model.alone
            if tight:
                check_preemption(model, server, 0)
        assert server.metrics()["vllm:prefix_cache_hits_total"] > 0
        check_scoring(model, server)
        server.wait_until_idle()


def test_stages_without_attention_or_without_a_state(tmp_path):
    folder, requests = save("qwen3.5", tmp_path), some_requests(200)
    with serve_ids(folder, "cpu") as alone, serve_ids(folder, "cpu", "-pp", 3) as stages:
        for _ in range(2):
            assert answer_together(stages, requests) == answer_together(alone, requests)
        assert stages.metrics()["vllm:prefix_cache_hits_total"] > 0


def write_config(folder, **fields):
    (folder / "config.json").write_text(json.dumps(LLAMA | fields))
    return folder


@pytest.mark.parametrize(
    ("fields", "flags", "message"),
    [
        (
            {"num_attention_heads": 4},
            ["-tp", 3],
            "is 3, but model.layers.0.self_attn.q_proj has 4 heads: it can be 1, 2, 4",
        ),
        (
            {"hidden_size": 192, "intermediate_size": 384, "num_attention_heads": 12, "num_key_value_heads": 2},
            ["-tp", 3],
            "k_proj has 2 heads: it can be 1, 2, 4, 6, 12",
        ),
        ({"num_attention_heads": 8}, ["-tp", 8], "gate_proj is only 192 wide: it can be 1, 2, 4"),
        ({}, ["-pp", 3], "--pipeline-parallel-size is 3, but the model has 2 layers: it can be from 1 to 2"),
        ({}, ["-tp", 129], "--tensor-parallel-size must be from 1 to 128, not 129"),
    ],
    ids=["heads", "kv-heads", "mlp", "layers", "huge"],
)
def test_a_size_that_cannot_divide_the_model_is_refused_with_those_that_can(tmp_path, fields, flags, message):
    for command in ("plan", "serve"):
        result = run(command, write_config(tmp_path, **fields), "--skip-tokenizer-init", "--port", 0, *flags)
        assert result.returncode == 2 and error_of(result).endswith(message)


def test_each_rank_holds_only_its_part(tmp_path):
    folder = write_config(tmp_path, hidden_size=1024, intermediate_size=2048, num_attention_heads=8, vocab_size=2048)
    whole, part = (table_of(run("plan", folder, "--device", "cpu", *flags_of(layout))) for layout in (None, "tp2-pp2"))
    assert (whole["Bytes per token"], part["Bytes per token"]) == ("8.00 KiB", "2.00 KiB")
    with serve_ranks(folder, "cpu", "tp2-pp2", "--load-format", "dummy") as server:
        sizes = [float(size) for size in re.findall(r"Rank \d loaded (\S+) MiB", server.log)]
    assert sizes == pytest.approx([float(whole["Weights"].split()[0]) / 4] * 4, rel=0.01)


def test_a_rank_that_cannot_load_says_why(tmp_path):
    folder = save("llama2", tmp_path)
    edit_tensors(folder, lambda name, tensor: {} if name == "model.norm.weight" else {name: tensor})
    result = run("serve", folder, "--device", "cpu", "--skip-tokenizer-init", "--port", 0, *flags_of("tp2-pp2"))
    assert result.returncode == 1 and re.match(r"rank \d: .*model\.norm\.weight", error_of(result))


def test_more_ranks_than_cuda_devices_are_refused(tmp_path, monkeypatch):
    require("cuda")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    result = run("serve", write_config(tmp_path), "--load-format=dummy", "--skip-tokenizer-init", "--port=0", "-tp", 2)
    assert "rank 1: cuda: this host has 2 ranks but only 1 visible GPU" in error_of(result)


ENDLESS = {"prompt": [5], "max_tokens": None, "ignore_eos": True, "stream": True}
DUMMY = ["--load-format", "dummy", "--max-model-len", 500_000]


def error_after(server, mishap):
    """The message with which a running request fails. It must do so within 5 s."""
    with server.open_stream("/v1/completions", ENDLESS) as response:
        assert response.readline().startswith(b"data: ")
        mishap()
        start = time.monotonic()
        event = next(line for line in response if b'"error"' in line)
    assert time.monotonic() - start < 5
    return json.loads(event.removeprefix(b"data: "))["error"]["message"]


@pytest.mark.parametrize(
    ("device", "layout", "rank"), [("cpu", "tp2-pp2", rank) for rank in (1, 2, 3)] + [("cuda", "tp2", 1)]
)
def test_killing_a_rank_fails_requests_and_ends_the_server(tmp_path, device, layout, rank):
    require(device)
    folder = write_config(tmp_path, max_position_embeddings=500_000)
    with serve_ranks(folder, device, layout, *DUMMY, exit_code=1) as server:
        ranks = children_of(server.process.pid)
        files = named_shared_memory(ranks)
        message = error_after(server, lambda: os.kill(ranks[rank], signal.SIGKILL))
        assert f"rank {rank} (process {ranks[rank]}) was ended by signal 9" in message
        server.process.wait(30)
    assert f"rank {rank} (process" in server.log
    wait_until_gone(ranks)
    assert not any(path.exists() for path in files)


def test_an_idle_server_notices_a_lost_rank(tmp_path):
    with serve_ranks(write_config(tmp_path), "cpu", "tp2", "--load-format", "dummy", exit_code=1) as server:
        ranks = children_of(server.process.pid)
        os.kill(ranks[0], signal.SIGTERM)
        wait_until_gone(ranks)
        with pytest.raises(HttpError, match=r"rank 0 .* signal 15"):
            server.post("/v1/completions", {"prompt": [5]})
        server.process.wait(30)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT], ids=lambda how: how.name)
def test_the_ranks_end_with_their_parent(tmp_path, how):
    """Even one that is stopped, for which the others wait."""
    folder = write_config(tmp_path, max_position_embeddings=500_000)
    with serve_ranks(folder, "cpu", "tp2-pp2", *DUMMY, exit_code=-how if how == signal.SIGKILL else 0) as server:
        ranks = children_of(server.process.pid)
        assert len(ranks) == 4
        with server.open_stream("/v1/completions", ENDLESS) as response:
            response.readline()
            if how == signal.SIGKILL:
                os.kill(ranks[1], signal.SIGSTOP)
            server.process.send_signal(how)
            server.process.wait(30)
        wait_until_gone(ranks)
