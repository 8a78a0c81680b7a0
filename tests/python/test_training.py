"""Pausing, sleeping and reloading weights, over HTTP and from Python."""

import asyncio
import json
import shutil
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from devices import DEVICES, require, serve_ids
from octavo import LLM, AsyncLLMEngine, SamplingParams
from pictures import picture, user
from processes import memory_of
from server import HttpError
from stub import serve_stub
from test_adapters import save_adapter
from test_api_http import ENDLESS, Client, events, post
from test_determinism import SAMPLING, SMALL_LLAMA, answer, make_request
from tiny_models import VARIANTS, edit_config, edit_tensors, save_variant
from vision_models import answer as answer_chat
from vision_models import save_family, serve_tiny

DEV = {"OCTAVO_SERVER_DEV_MODE": "1"}
REQUEST = make_request(70, SAMPLING[2], 0)
HITS = "vllm:prefix_cache_hits_total"


def trained(folder, target):
    """A copy with other weights."""
    shutil.copytree(folder, target)
    edit_tensors(target, lambda name, tensor: {name: tensor.flip(0) if "o_proj" in name or "fc2" in name else tensor})
    return target


@pytest.fixture
def old(tmp_path):
    return save_variant("qwen3", tmp_path / "old")


@pytest.fixture
def new(old):
    return trained(old, old.with_name("new"))


def refusal(server, path, body=None, status=400):
    with pytest.raises(HttpError) as caught:
        server.post(path, body)
    assert caught.value.status == status
    return caught.value.error["message"]


def test_the_routes_are_off_by_default(old):
    with serve_ids(old, "cpu") as server:
        for path in ("/pause", "/resume", "/sleep", "/wake_up", "/reload_weights"):
            assert "OCTAVO_SERVER_DEV_MODE=1" in refusal(server, path, status=404)
        assert server.get("/is_sleeping") == {"is_sleeping": False}


@pytest.mark.parametrize("flags", [[], ["-tp", 2], ["-pp", 2], ["--quantization", "int8"]], ids=str)
@pytest.mark.parametrize("device", DEVICES)
def test_reloading_and_sleeping_give_the_bits_of_a_fresh_start(old, new, device, flags):
    require(device)
    with serve_ids(new, device, *flags) as server:
        fresh = answer(server, REQUEST)
    with serve_ids(old, device, *flags, env=DEV) as server:
        before = answer(server, REQUEST)
        assert "is not a folder" in refusal(server, "/reload_weights", {"path": "nowhere"})
        assert "has no weights" in refusal(server, "/reload_weights", {"path": str(old.parent)})
        assert answer(server, REQUEST) == before != fresh
        hits = server.metrics()[HITS]
        assert hits > 0

        server.post("/reload_weights", {"path": str(new)})
        assert answer(server, REQUEST) == fresh
        assert server.post("/sleep?level=1", None) == server.get("/is_sleeping") == {"is_sleeping": True}
        assert "asleep" in refusal(server, "/v1/completions", REQUEST, 503)
        assert server.get("/health") is None
        assert server.post("/wake_up?tags=weights", None) == {"is_sleeping": True}
        assert server.post("/wake_up?tags=kv_cache", None) == {"is_sleeping": False}
        assert answer(server, REQUEST) == fresh
        assert server.metrics()[HITS] == hits


def truncate(folder):
    file = folder / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-100])


def replace_by(**fields):
    return lambda folder: save_variant("other", folder, ("qwen3", VARIANTS["qwen3"][1] | fields))


DAMAGE = {
    "truncated": (truncate, "truncated"),
    "missing": (lambda folder: edit_tensors(folder, lambda n, t: {} if "up_proj" in n else {n: t}), "up_proj"),
    "reshaped": (lambda folder: edit_config(folder, intermediate_size=64), "shape"),
    "vocabulary": (replace_by(vocab_size=300), "differ in their vocabulary"),
    "layers": (replace_by(num_hidden_layers=1), "differ in their layers"),
    "config": (lambda folder: (folder / "config.json").write_text("{"), "invalid JSON"),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_failed_reload_leaves_the_old_weights(old, new, name):
    damage, cause = DAMAGE[name]
    damage(new)
    with serve_ids(old, "cpu", env=DEV) as server:
        before = answer(server, REQUEST)
        assert cause in refusal(server, "/reload_weights", {"path": str(new)})
        assert answer(server, REQUEST) == before


def test_a_device_that_refuses_the_new_weights_gets_the_old_ones_back(old, new):
    edit_tensors(new, lambda name, tensor: {name: torch.full_like(tensor, float("nan"))})
    with serve_ids(old, "stub", "--dtype", "bfloat16", env=DEV) as server:
        assert "the old ones are back: stub: it has no room" in refusal(server, "/reload_weights", {"path": str(new)})
        server.assert_recovered()


def test_weights_that_change_during_sleep(old, new):
    with serve_ids(new, "cpu") as server:
        fresh = answer(server, REQUEST)
    (new / "config.json").unlink()
    with serve_ids(old, "cpu", "--load-format", "dummy", env=DEV) as server:
        server.post("/reload_weights", {"path": str(old)})
        before = answer(server, REQUEST)
        server.post("/sleep", None)
        shutil.move(old / "model.safetensors", old.parent)
        shutil.copyfile(new / "model.safetensors", old / "model.safetensors")
        assert "have changed" in refusal(server, "/wake_up")
        server.post("/reload_weights", {"path": str(new)})
        server.post("/wake_up", None)
        assert answer(server, REQUEST) == fresh

        server.post("/sleep?level=2", None)
        shutil.copyfile(old.parent / "model.safetensors", new / "model.safetensors")
        server.post("/wake_up", None)
        assert answer(server, REQUEST) == before


def test_sleep_gives_the_memory_back(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(SMALL_LLAMA | {"vocab_size": 2**18}))
    with serve_ids(tmp_path, "cpu", "--load-format", "dummy", "--dtype", "bfloat16", env=DEV) as server:
        awake = memory_of(server.process.pid, "VmRSS")
        server.post("/sleep", None)
        assert awake - memory_of(server.process.pid, "VmRSS") > 2 * 2**18 * 256 * struct.calcsize("e")


def test_what_is_kept_over_a_sleep_goes_on_with_the_same_bits(tmp_path):
    """Images, adapters and a draft model's cache are all lost with the device's memory."""
    folder = save_family("llava", tmp_path / "model")
    adapter = save_adapter(folder, tmp_path / "adapter", trained="language_model", target_modules=["q_proj"])
    guessing = json.dumps({"model": str(folder), "adaptive": False})
    flags = ["--enable-lora", "--lora-modules", f"tuned={adapter}", "--speculative-config", guessing]
    with serve_tiny(folder, *flags, env=DEV) as server, ThreadPoolExecutor(1) as pool:

        def ask():
            return answer_chat(server, user(picture(40, 30), "Hm?"), model="tuned", max_tokens=900)[0]

        alone, sleeps = ask(), 0
        kept = pool.submit(ask)
        while sleeps < 5 and not kept.done():
            server.post("/pause?mode=keep", None)
            if server.metrics()["vllm:num_requests_running"] > 0:
                server.post("/sleep?mode=keep", None)
                server.post("/wake_up", None)
                sleeps += 1
            server.post("/resume", None)
        assert kept.result() == alone and sleeps > 0


@pytest.fixture
def stub(chat_model, tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_SERVER_DEV_MODE", "1")
    with serve_stub(chat_model, tmp_path) as server:
        yield server
        server.assert_recovered()


def test_a_pause_aborts_by_default_and_holds_what_comes(stub):
    echoing = ENDLESS | {"prompt": [7] * 400_000, "echo": True, "logprobs": 0, "stream": True}
    anthropic = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 500_000}
    with (
        Client(stub, post(ENDLESS | {"n": 2})) as whole,
        Client(stub, post(anthropic, path="/v1/messages")) as other,
        Client(stub, post(echoing)) as streamed,
    ):
        stub.wait_for(num_requests_running=4)
        assert stub.post("/pause", None) == {"status": "paused"} and stub.get("/is_paused") == {"is_paused": True}
        assert [choice["finish_reason"] for choice in json.loads(whole.response()[1])["choices"]] == ["abort"] * 2
        assert events(streamed.response()[1])[-1]["choices"][0]["finish_reason"] == "abort"
        assert other.response()[0] == 503
    with Client(stub, post({"prompt": [5]})) as held:
        with Client(stub, post(ENDLESS)):
            stub.wait_for(num_requests_running=0, num_requests_waiting=2)
        stub.wait_for(num_requests_running=0, num_requests_waiting=1)
        stub.post("/resume", None)
        assert held.response()[0] == 200


@pytest.mark.parametrize("path", ["/pause?mode=wait", "/pause?wait_for_inflight_requests=True", "/reload_weights"])
def test_waiting_lets_what_is_there_finish_first(stub, path):
    with Client(stub, post({"prompt": [5], "max_tokens": 500})) as running:
        stub.wait_for(num_requests_running=1)
        stub.post(path, None)
        assert stub.get("/load") == {"server_load": 0}
        assert json.loads(running.response()[1])["usage"]["completion_tokens"] == 500
    stub.post("/resume", None)


def test_bad_arguments(stub):
    assert "mode must be abort, wait or keep" in refusal(stub, "/pause?mode=soon")
    assert "level must be 1 or 2" in refusal(stub, "/sleep", {"level": 3})
    assert "tags may be weights and kv_cache" in refusal(stub, "/wake_up?tags=weights&tags=all")


OPTIONS = {"device": "cpu", "skip_tokenizer_init": True, "kv_cache_memory_bytes": 2**26}
GREEDY = SamplingParams(temperature=0, logprobs=0, ignore_eos=True)


def test_from_python(old, new):
    def ask(llm):
        return llm.generate([REQUEST["prompt"]], GREEDY, use_tqdm=False)[0].outputs[0].cumulative_logprob

    llm = LLM(old, enable_sleep_mode=True, **OPTIONS)
    before = ask(llm)
    llm.sleep(level=2)
    with pytest.raises(RuntimeError, match="asleep"):
        ask(llm)
    with pytest.raises(ValueError, match="is not a folder"):
        llm.reload_weights(new / "config.json")
    assert llm.is_sleeping()
    llm.wake_up()
    assert ask(llm) == before
    llm.pause_generation()
    llm.reload_weights(new)
    assert llm.is_paused()
    llm.resume_generation()
    assert ask(llm) == ask(LLM(new, **OPTIONS)) != before


def test_from_asyncio(old, new):
    async def main():
        engine = AsyncLLMEngine(old, **OPTIONS)

        async def ask():
            return [output async for output in engine.generate(REQUEST["prompt"], GREEDY, "id")][-1].outputs[0]

        before = await ask()
        await engine.pause_generation(mode="keep")
        held = asyncio.create_task(ask())
        await engine.reload_weights(new)
        assert await engine.is_paused() and not held.done()
        await engine.resume_generation()
        after = await held
        await engine.sleep()
        assert await engine.is_sleeping()
        await engine.wake_up(["weights", "kv_cache"])
        assert (await ask()).cumulative_logprob == after.cumulative_logprob != before.cumulative_logprob

    asyncio.run(main())
