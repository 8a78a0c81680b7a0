"""How adapters are named, listed, loaded and chosen: by flags, routes and Python."""

import json
import re
import shutil

import pytest
import torch
from safetensors.torch import save_file

from octavo import LLM, AsyncLLM, SamplingParams
from octavo.lora.request import LoRARequest
from server import HttpError
from test_batch import Batch, row
from test_plan import error_of, run
from test_python_api import last_output
from tiny_models import ROTARY, make_model
from vision_models import CHAT, make_tokenizer, serve_tiny

COMPLETIONS, LOAD, UNLOAD = "/v1/completions", "/v1/load_lora_adapter", "/v1/unload_lora_adapter"
GREEDY = {"temperature": 0, "max_tokens": 16}
TEMPLATE = "{{ bos_token }}{{ messages[0].content }}"
CONTEXT = 200_000


def save_adapter(folder, seed, rank=4):
    torch.manual_seed(seed)
    folder.mkdir(exist_ok=True)
    width = ROTARY["hidden_size"]
    shapes = {"A": (rank, width), "B": (width, rank)}
    stem = "base_model.model.model.layers.{}.self_attn.o_proj.lora_{}.weight"
    tensors = {stem.format(layer, name): 0.2 * torch.randn(shapes[name]) for layer in range(2) for name in shapes}
    save_file(tensors, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": ["o_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A model in `base`, and adapters for it in `one` and `two`."""
    root = tmp_path_factory.mktemp("lora")
    make_model("llama", ROTARY | {"max_position_embeddings": CONTEXT}).save_pretrained(root / "base")
    tokenizer = make_tokenizer()
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(root / "base")
    save_adapter(root / "one", 1)
    save_adapter(root / "two", 2)
    return root


@pytest.fixture(scope="module")
def server(files):
    second = json.dumps({"name": "two", "path": str(files / "two"), "base_model_name": "elder"})
    flags = ["--enable-lora", "--max-loras", 2, "--lora-modules", f"one={files / 'one'}", second]
    flags += ["--served-model-name", "base", "alias", "--num-gpu-blocks-override", 13_000, "--block-size", 16]
    with serve_tiny(files / "base", *flags, env={"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "True"}) as running:
        yield running


def text_of(server, model):
    return server.post(COMPLETIONS, {"model": model, "prompt": "Hello", **GREEDY})["choices"][0]["text"]


@pytest.fixture(scope="module")
def texts(server):
    found = {model: text_of(server, model) for model in ("base", "one", "two")}
    assert len(set(found.values())) == 3
    return found


def refusal(server, path, body):
    with pytest.raises(HttpError) as caught:
        server.post(path, body)
    return caught.value.status, caught.value.error["message"]


def cards(server):
    return [(card["id"], card["root"], card["parent"]) for card in server.get("/v1/models")["data"]]


def test_the_list_of_models(server, files):
    base = [(name, str(files / "base"), None) for name in ("base", "alias")]
    assert cards(server) == [*base, ("one", str(files / "one"), "base"), ("two", str(files / "two"), "elder")]


@pytest.mark.parametrize(("model", "named"), [("one", "one"), ("two", "two"), ("alias", "base")])
def test_every_route_takes_an_adapter_as_its_model(server, texts, model, named):
    body = {"model": model, "messages": [{"role": "user", "content": "Hello"}], **GREEDY}
    chat, message = server.post(CHAT, body), server.post("/v1/messages", body)
    response = server.post(
        "/v1/responses", {"model": model, "input": "Hello", "temperature": 0, "max_output_tokens": 16}
    )
    chunks = server.stream(COMPLETIONS, {"model": model, "prompt": "Hello", **GREEDY})
    assert {reply["model"] for reply in (chat, message, response, *chunks)} == {named}
    assert {
        chat["choices"][0]["message"]["content"],
        message["content"][0]["text"],
        response["output"][0]["content"][0]["text"],
        "".join(chunk["choices"][0]["text"] for chunk in chunks),
    } == {texts[named]}
    assert server.post("/tokenize", {"model": model, "prompt": "Hello"})["count"] == 6


def test_loading_replacing_and_unloading(server, files, texts):
    before, body = cards(server), {"lora_name": "new", "lora_path": str(files / "one")}
    assert refusal(server, COMPLETIONS, {"model": "new", "prompt": "Hello"})[0] == 404
    assert server.request("POST", LOAD, body) == "Success: LoRA adapter 'new' added successfully."
    assert text_of(server, "new") == texts["one"] and cards(server) == [*before, ("new", body["lora_path"], "base")]

    body["lora_path"] = str(files / "two")
    assert refusal(server, LOAD, body) == (400, "the adapter new is loaded already: load_inplace replaces it")
    assert refusal(server, LOAD, body | {"load_inplace": True, "lora_path": str(files)})[0] == 400
    assert text_of(server, "new") == texts["one"]
    server.request("POST", LOAD, body | {"load_inplace": True})
    assert text_of(server, "new") == texts["two"] and cards(server) == [*before, ("new", body["lora_path"], "base")]

    assert server.request("POST", UNLOAD, {"lora_name": "new"}) == "Success: LoRA adapter 'new' removed successfully."
    assert refusal(server, COMPLETIONS, {"model": "new", "prompt": "Hello"})[0] == 404
    assert refusal(server, UNLOAD, {"lora_name": "new"}) == (404, "no adapter is called new")
    assert cards(server) == before


def running_adapters(server):
    pattern = r'vllm:lora_requests_info\{.*,max_lora="2",running_lora_adapters="(.*)",waiting_lora_adapters=""\}'
    return re.search(pattern, server.request("GET", "/metrics"))[1]


def test_a_running_request_keeps_its_adapter(server, files, tmp_path):
    body = {"prompt": "Hello", "temperature": 0, "ignore_eos": True, "return_token_ids": True}
    shutil.copytree(files / "one", tmp_path / "brief")
    server.request("POST", LOAD, {"lora_name": "brief", "lora_path": str(tmp_path / "brief")})
    endless = body | {"model": "brief", "stream": True, "max_tokens": CONTEXT - 10}
    start = server.metrics()["vllm:iteration_tokens_total_sum"]
    with server.open_stream(COMPLETIONS, endless) as response:
        server.wait_for(num_requests_running=1)
        assert running_adapters(server) == "brief"
        shutil.rmtree(tmp_path / "brief")
        server.request("POST", LOAD, {"lora_name": "brief", "lora_path": str(files / "two"), "load_inplace": True})
        text_of(server, "brief")
        server.request("POST", UNLOAD, {"lora_name": "brief"})
        # Well past all that had been drawn by now.
        tokens, length = [], int(server.metrics()["vllm:iteration_tokens_total_sum"] - start) + 20
        while len(tokens) < length:
            if line := response.readline().strip():
                tokens += json.loads(line.removeprefix(b"data: "))["choices"][0]["token_ids"]
    server.wait_until_idle()
    assert running_adapters(server) == ""
    whole = server.post(COMPLETIONS, body | {"model": "one", "max_tokens": len(tokens)})
    assert tokens == whole["choices"][0]["token_ids"]


def test_what_cannot_be_loaded(server, files, tmp_path):
    for fields, message in [
        ({"lora_name": None}, "lora_name is required"),
        ({"lora_path": ""}, "lora_path is"),
        ({"lora_name": "alias"}, "cannot be called alias"),
        ({"lora_path": str(files / "absent")}, "is not a folder"),
        ({"lora_path": str(files / "base")}, "has no adapter_config.json"),
        ({"lora_path": str(save_adapter(tmp_path, 3, rank=32))}, "--max-lora-rank"),
    ]:
        status, text = refusal(server, LOAD, {"lora_name": "new", "lora_path": str(files / "one")} | fields)
        assert status == 400 and message in text


def test_the_routes_are_off_by_default(files, texts, tmp_path):
    (tmp_path / "flags.yaml").write_text(f"enable-lora: true\nlora-modules:\n- name: one\n  path: {files / 'one'}\n")
    with serve_tiny(files / "base", "--config", tmp_path / "flags.yaml", "--max-model-len", 64) as server:
        for path in (LOAD, UNLOAD):
            status, message = refusal(server, path, {"lora_name": "one", "lora_path": str(files / "two")})
            assert status == 404 and "OCTAVO_ALLOW_RUNTIME_LORA_UPDATING" in message
        assert text_of(server, "one") == texts["one"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--lora-modules", "a=b"], "needs --enable-lora"),
        (["--enable-lora", "--lora-modules", "a"], "takes NAME=PATH"),
        (["--enable-lora", "--lora-modules", "a=b", "a=c"], "the name a twice"),
        (["--enable-lora", "--lora-modules", '{"name": "a"}'], "path is required"),
        (["--enable-lora", "--lora-modules", '{"name": "a", "path": "b", "rank": 1}'], "rank is 1"),
    ],
)
def test_bad_flags_are_refused_before_the_model_is_read(tmp_path, flags, message):
    assert message in error_of(run("serve", tmp_path, "--port", 0, *flags))


def test_run_batch(files, texts, tmp_path):
    batch = Batch(files / "base", tmp_path)
    batch.write(*(row(name, model=name, prompt="Hello", **GREEDY) for name in texts))
    flags = ["--device", "cpu", "--load-format", "auto", "--kv-cache-memory-bytes", "64M", "--max-model-len", 64]
    flags += ["--served-model-name", "base", "--enable-lora", "--lora-modules"]
    rows = batch.run(*flags, *(f"{name}={files / name}" for name in ("one", "two")))
    assert {one["custom_id"]: one["response"]["body"]["choices"][0]["text"] for one in rows} == texts


SMALL = {"device": "cpu", "kv_cache_memory_bytes": "64M", "max_model_len": 64}
PARAMS = SamplingParams(**GREEDY)


@pytest.fixture(scope="module")
def llm(files):
    return LLM(files / "base", **SMALL, enable_lora=True)


def test_python_takes_one_adapter_or_one_for_each_prompt(llm, files, texts):
    one, two = LoRARequest("one", 1, files / "one"), LoRARequest("two", 2, lora_path=str(files / "two"))
    outputs = llm.generate(["Hello"] * 3, PARAMS, lora_request=[two, None, one], use_tqdm=False)
    outputs += llm.generate(["Hello"] * 2, PARAMS, lora_request=one, use_tqdm=False)
    outputs += llm.chat([{"role": "user", "content": "Hello"}], PARAMS, lora_request=two, use_tqdm=False)
    outputs.append(last_output(AsyncLLM(files / "base", **SMALL, enable_lora=True).generate("Hello", PARAMS, "a", two)))
    requests = [two, None, one, one, one, two, two]
    assert [(output.lora_request, output.outputs[0].lora_request) for output in outputs] == [
        (it, it) for it in requests
    ]
    assert [output.outputs[0].text for output in outputs] == [texts[it.name if it else "base"] for it in requests]


def test_python_reads_an_adapter_again_only_when_asked(llm, texts, tmp_path):
    def text(number, **fields):
        request = LoRARequest("trained", number, tmp_path, **fields)
        return llm.generate("Hello", PARAMS, lora_request=request, use_tqdm=False)[0].outputs[0].text

    save_adapter(tmp_path, 1)
    assert text(1) == texts["one"]
    save_adapter(tmp_path, 2)
    assert [text(1), text(2), text(1, load_inplace=True), text(1)] == [texts[it] for it in ("one", "two", "two", "two")]


def test_python_errors(llm, files):
    one = LoRARequest("one", 1, files / "one")
    for call, kind, message in [
        (lambda: llm.generate("Hi", lora_request="one"), TypeError, "must be a LoRARequest"),
        (lambda: llm.generate("Hi", lora_request=[one, one]), ValueError, "2 items, for 1 prompts"),
        (lambda: llm.generate("Hi", lora_request=LoRARequest("a", 1, files)), ValueError, "adapter_config.json"),
        (lambda: LoRARequest("a", 1), ValueError, "lora_path"),
        (lambda: LLM(files / "base", **SMALL).generate("Hi", lora_request=one), ValueError, "enable.lora"),
    ]:
        with pytest.raises(kind, match=message):
            call()
