"""The Python module of the build under test."""

import asyncio
import gc
import io
import json
import math
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jsonschema
import numpy
import pytest
import torch
import tqdm
import transformers

from conftest import PACKAGES
from devices import require
from octavo import LLM, AsyncEngineArgs, AsyncLLMEngine, SamplingParams
from octavo.inputs import TextPrompt, TokensPrompt
from octavo.sampling_params import GuidedDecodingParams, RequestOutputKind, StructuredOutputsParams
from processes import children_of
from server import serve
from stub import CONTEXT, DRAWN_TOKEN, FATAL_TOKEN, copy_without_weights

SMALL = {"device": "cpu", "max_model_len": 256, "kv_cache_memory_bytes": 2**26}
STUB = {"device": "stub", "load_format": "dummy"}
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
TOOLS = [{"type": "function", "function": {"name": "ping", "parameters": {"type": "object", "properties": {}}}}]
ENDLESS = SamplingParams(max_tokens=None)


def greedy(**fields):
    return SamplingParams(**{"temperature": 0, "max_tokens": 8} | fields)


def last_output(generator):
    async def drain():
        return [output async for output in generator][-1]

    return asyncio.run(drain())


@pytest.fixture(scope="module")
def llm(chat_model):
    return LLM(chat_model, **SMALL)


@pytest.fixture(scope="module")
def stub_model(chat_model, tmp_path_factory):
    return copy_without_weights(
        chat_model, tmp_path_factory.mktemp("stub"), config={"max_position_embeddings": CONTEXT}
    )


@pytest.fixture(scope="module")
def stub(stub_model):
    """It runs one sequence at a time, so a later request ends only if the endless ones before it were aborted."""
    return LLM(stub_model, **STUB, max_num_seqs=1)


def as_json(logprobs):
    return [row and {str(token): (it.logprob, it.rank) for token, it in row.items()} for row in logprobs]


def test_generate_and_chat_give_the_servers_bits(llm, chat_model):
    fields = {"n": 2, "seed": 3, "temperature": 0.8, "max_tokens": 6, "logprobs": 2, "prompt_logprobs": 1}
    (output,) = llm.generate("The river is", SamplingParams(**fields))
    (answer,) = llm.chat(QUESTION, greedy())
    with serve(chat_model, *(f"--{name}={value}" for name, value in SMALL.items())) as server:
        reply = server.post("/v1/completions", {"prompt": "The river is", "return_token_ids": True, **fields})
        chat = {"messages": QUESTION, "temperature": 0, "max_tokens": 8, "return_token_ids": True}
        chat_reply = server.post("/v1/chat/completions", chat)

    assert output.finished and output.prompt == "The river is" and output.num_cached_tokens == 0
    for ours, theirs in zip(output.outputs, reply["choices"], strict=True):
        assert output.prompt_token_ids == theirs["prompt_token_ids"]
        for field in ("index", "text", "token_ids", "finish_reason", "stop_reason"):
            assert getattr(ours, field) == theirs[field]
        chosen = [row[token] for row, token in zip(ours.logprobs, ours.token_ids, strict=True)]
        assert [it.logprob for it in chosen] == numpy.float32(theirs["logprobs"]["token_logprobs"]).tolist()
        assert "".join(it.decoded_token for it in chosen) == ours.text
        assert ours.cumulative_logprob == pytest.approx(sum(it.logprob for it in chosen), abs=1e-12)
        assert all({1, 2} <= {it.rank for it in row.values()} for row in ours.logprobs)
    assert as_json(output.prompt_logprobs) == [
        row and {token: (float(numpy.float32(it["logprob"])), it["rank"]) for token, it in row.items()}
        for row in reply["choices"][0]["prompt_logprobs"]
    ]
    assert answer.prompt_token_ids == chat_reply["prompt_token_ids"]
    assert answer.outputs[0].text == chat_reply["choices"][0]["message"]["content"]
    assert "Paris" in answer.outputs[0].text and answer.outputs[0].logprobs is None


def test_every_form_of_a_prompt(llm):
    text = "One, two, three,"
    ids = llm.get_tokenizer().encode(text)
    params = greedy(max_tokens=3)
    forms = [text, ids, numpy.array(ids), TextPrompt(prompt=text), TokensPrompt(prompt_token_ids=ids)]
    outputs = llm.generate(iter(forms), params)
    outputs += llm.generate(ids, params) + llm.generate(forms[-1], [params])
    outputs += llm.generate(prompt_token_ids=[ids, ids], sampling_params=params, prefix_pos=[2, None])
    assert [output.prompt for output in outputs] == [text, None, None, text] + [None] * 5
    assert all(output.prompt_token_ids == ids and output.outputs == outputs[0].outputs for output in outputs)
    assert len({output.request_id for output in outputs}) == 9
    assert llm.generate([]) == []


def test_stops_and_limits(llm):
    whole = llm.generate("One, two, three,", greedy())[0].outputs[0]
    assert whole.text.startswith(" four, five") and whole.finish_reason == "length"
    cases = [
        greedy(stop="five"),
        greedy(stop_token_ids=[whole.token_ids[1]]),
        greedy(detokenize=False),
        greedy(logit_bias={whole.token_ids[0]: -math.inf}, max_tokens=1),
        greedy(truncate_prompt_tokens=2, max_tokens=1),
    ]
    outputs = llm.generate(["One, two, three,"] * len(cases), cases)
    by_text, by_token, silent, biased, _ = (output.outputs[0] for output in outputs)
    assert (by_text.text, by_text.finish_reason, by_text.stop_reason) == (" four, ", "stop", "five")
    assert (by_token.text, by_token.stop_reason) == (" four", whole.token_ids[1])
    assert (silent.text, silent.token_ids) == ("", whole.token_ids)
    assert biased.token_ids[0] != whole.token_ids[0]
    assert outputs[-1].prompt_token_ids == outputs[0].prompt_token_ids[-2:]


def test_max_tokens_is_cut_to_the_context(stub_model):
    outputs = LLM(stub_model, **STUB, max_model_len=20).generate([[5] * 16] * 2, [greedy(max_tokens=99), ENDLESS])
    assert [output.outputs[0].token_ids for output in outputs] == [[DRAWN_TOKEN] * 4] * 2


def test_constraints(llm):
    schema = {"type": "object", "properties": {"big": {"type": "boolean"}}, "required": ["big"]}
    cases = [
        greedy(structured_outputs=StructuredOutputsParams(json=schema), max_tokens=60),
        greedy(structured_outputs=StructuredOutputsParams(regex=r"\d{3}")),
        greedy(guided_decoding=GuidedDecodingParams(choice=["Rome", "Oslo"], backend="xgrammar")),
        greedy(allowed_token_ids=[77, 78]),
        greedy(bad_words=["Paris"], max_tokens=10),
    ]
    document, digits, city, allowed, banned = (output.outputs[0] for output in llm.chat([QUESTION] * 5, cases))
    jsonschema.validate(json.loads(document.text), schema)
    assert len(digits.text) == 3 and digits.text.isdigit()
    assert city.text in ("Rome", "Oslo")
    assert set(allowed.token_ids) <= {77, 78}
    assert "capital" in banned.text and "Paris" not in banned.text
    with pytest.raises(ValueError, match="structured_outputs"):
        llm.generate("Hi", greedy(structured_outputs=StructuredOutputsParams(regex="[a-")))


def test_the_prefix_cache(stub):
    def cached(**salt):
        return stub.generate({"prompt_token_ids": [9] * 40, **salt}, greedy(max_tokens=1))[0].num_cached_tokens

    assert [cached(), cached(), cached(cache_salt="other")] == [0, 32, 0]
    assert stub.reset_prefix_cache() and cached() == 0


def test_the_tokenizer_is_like_transformers(llm, chat_model):
    ours, theirs = llm.get_tokenizer(), transformers.AutoTokenizer.from_pretrained(chat_model)
    text = "Naïve 🦊<|im_end|> code"
    ids = theirs.encode(text)
    calls = [
        len,
        lambda it: it.encode(text),
        lambda it: it.encode(text, truncation=True, max_length=3),
        lambda it: it([text, "b"], add_special_tokens=False).input_ids,
        lambda it: it(text)["attention_mask"],
        lambda it: it.decode(ids),
        lambda it: it.decode(numpy.int64(ids[0])),
        lambda it: it.batch_decode([ids, ids[:2]], skip_special_tokens=True),
        lambda it: it.tokenize(text),
        lambda it: it.convert_ids_to_tokens(ids[0]),
        lambda it: it.convert_tokens_to_ids(it.tokenize(text)),
        lambda it: it.convert_tokens_to_string(it.tokenize(text)),
        lambda it: it.get_vocab(),
        lambda it: (it.bos_token_id, it.eos_token_id, it.pad_token_id, it.unk_token_id, it.eos_token, it.chat_template),
        lambda it: sorted(it.all_special_ids),
        lambda it: it.apply_chat_template(QUESTION, tokenize=False, add_generation_prompt=True),
        lambda it: it.apply_chat_template([QUESTION, QUESTION], return_dict=False),
        lambda it: it.apply_chat_template(QUESTION, return_dict=True)["input_ids"],
        lambda it: it.apply_chat_template(
            QUESTION, TOOLS, chat_template="{{ tools | tojson }}{{ x }}", x=1, tokenize=False
        ),
    ]
    assert [call(ours) for call in calls] == [call(theirs) for call in calls]
    with pytest.raises(ValueError, match="return_tensors"):
        ours(text, return_tensors="pt")


def test_the_arguments_of_chat(stub):
    def prompt(messages=QUESTION, **arguments):
        return stub.chat(messages, greedy(max_tokens=1), **arguments)[0].prompt

    template = "{{ tools[0].function.name }} {{ mood }} {{ messages[0].content }}"
    parts = [{"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]}]
    assert prompt(parts, chat_template=template, tools=TOOLS, chat_template_kwargs={"mood": "calm"}) == "ping calm a\nb"
    assert prompt().endswith("<|im_start|>assistant\n")
    assert prompt(add_generation_prompt=False).endswith("France?<|im_end|>\n")
    assert prompt([*QUESTION, {"role": "assistant", "content": "It is"}], continue_final_message=True).endswith("It is")


def test_there_is_exactly_one_bos(chat_model, tmp_path):
    bos = "<|im_start|>"
    processor = {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": bos, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
        "pair": [],
        "special_tokens": {bos: {"id": bos, "ids": [1], "tokens": [bos]}},
    }
    template = {"chat_template": "{{ bos_token }}{{ messages[0].content }}"}
    copy_without_weights(chat_model, tmp_path, tokenizer={"post_processor": processor}, tokenizer_config=template)
    llm = LLM(tmp_path, **STUB)
    (hi,) = llm.get_tokenizer().encode("Hi", add_special_tokens=False)
    outputs = llm.generate(["Hi", [hi], [1, 1, hi]], greedy()) + llm.chat([{"role": "user", "content": "Hi"}], greedy())
    assert [output.prompt_token_ids for output in outputs] == [[1, hi], [hi], [1, 1, hi], [1, hi]]


def test_ranks_live_as_long_as_their_model(llm, chat_model):
    """It is made by a thread that ends before them."""
    others = children_of(os.getpid())
    with ThreadPoolExecutor(1) as pool:
        shared = pool.submit(LLM, chat_model, **SMALL, tensor_parallel_size=3, pipeline_parallel_size=2).result()
    assert len(children_of(os.getpid())) == len(others) + 6
    choice = greedy(structured_outputs=StructuredOutputsParams(choice=["Lyon", "Paris"]))
    for params in (greedy(), choice):
        ours, alone = (model.chat(QUESTION, params)[0].outputs[0].text for model in (shared, llm))
        assert ours == alone
    del shared, pool
    gc.collect()
    assert children_of(os.getpid()) == others
    with pytest.raises(ValueError, match=r"has 9 heads: it can be 1, 3, 9$"):
        LLM(chat_model, **SMALL, tensor_parallel_size=2)


def test_options_come_from_the_table(stub_model, capfd):
    options = {"enforce_eager": True, "tensor_parallel_size": 1, "quantization": None, "dtype": torch.float16}
    llm = LLM(
        stub_model, **STUB, **options, hf_overrides={}, override_generation_config={"top_k": 7, "max_new_tokens": 3}
    )
    assert "Ignoring --enforce-eager" in capfd.readouterr().err
    assert llm.get_default_sampling_params() == SamplingParams(top_k=7, max_tokens=3)
    assert len(llm.generate("Hi")[0].outputs[0].token_ids) == 3

    bare = LLM(stub_model, **STUB, skip_tokenizer_init=True)
    assert bare.generate([5], greedy(max_tokens=1))[0].outputs[0].token_ids == [DRAWN_TOKEN]
    with pytest.raises(ValueError, match="skip_tokenizer_init"):
        bare.generate("Hi")


def test_a_seed_makes_a_script_repeatable(chat_model):
    def run(seed):
        outputs = LLM(chat_model, **SMALL, seed=seed).generate(["A story:"] * 2, SamplingParams(max_tokens=6))
        return [output.outputs[0].text for output in outputs]

    first = run(0)
    assert first[0] != first[1] and run(0) == first and run(1) != first


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"max_modle_len": 8}, TypeError, r"no option max_modle_len; did you mean max_model_len\?"),
        ({"port": 80}, TypeError, "no option port"),
        ({"max_model_len": 0}, ValueError, "max_model_len must be a whole number"),
        ({"enable_prompt_embeds": True}, ValueError, "does not support enable_prompt_embeds"),
        ({"speculative_config": {"method": "oracle", "num_speculative_tokens": 2}}, ValueError, "oracle"),
        ({"dtype": object()}, TypeError, "dtype: .* is not plain data"),
        ({"tokenizer": "/no/such--folder"}, ValueError, "/no/such--folder"),
        ({"device": "abacus"}, RuntimeError, "no abacus back end"),
    ],
)
def test_bad_options(stub_model, options, kind, message):
    with pytest.raises(kind, match=message):
        LLM(stub_model, **STUB | options)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda it: it.generate(["Hi", ""], ENDLESS), ValueError, "prompt 1: prompt must not be empty"),
        (lambda it: it.generate(["Hi", None]), TypeError, "prompt 1: a prompt must be"),
        (lambda it: it.generate(b"Hi"), TypeError, "a prompt must be"),
        (lambda it: it.generate("\ud800"), ValueError, "surrogate"),
        (lambda it: it.generate([5, 2**32 + 1]), ValueError, "4294967297, which is not a token id"),
        (lambda it: it.generate([5, 49152]), ValueError, "token id 49152"),
        (lambda it: it.generate([5, 1.5]), TypeError, "list of integers"),
        (
            lambda it: it.generate({"prompt": "Hi", "multi_modal_data": {"image": b""}}),
            ValueError,
            "images cannot be used",
        ),
        (lambda it: it.generate("Hi", [greedy()] * 2), ValueError, "sampling_params has 2 items, for 1"),
        (lambda it: it.generate("Hi", {"n": 1}), TypeError, "must be a SamplingParams"),
        (lambda it: it.generate("Hi", greedy(top_p=2)), ValueError, "top_p must be"),
        (lambda it: it.generate("Hi", greedy(temperature=math.nan)), ValueError, "temperature"),
        (lambda it: it.generate("Hi", greedy(max_tokens="8")), TypeError, "max_tokens must be"),
        (lambda it: it.generate("Hi", greedy(max_tokens=0)), ValueError, "max_tokens"),
        (lambda it: it.generate("Hi", greedy(best_of=3)), ValueError, "best_of"),
        (lambda it: it.generate("Hi", greedy(logits_processors=[print])), ValueError, "logits_processors"),
        (lambda it: it.generate("Hi", greedy(thinking_token_budget=0)), ValueError, "thinking_token_budget"),
        (lambda it: it.generate("Hi", lora_request=object()), TypeError, "lora_request"),
        (lambda it: it.generate("Hi", priority=[1]), ValueError, "scheduling-policy"),
        (lambda it: it.generate("Hi", tokenization_kwargs={"padding": True}), ValueError, "padding"),
        (lambda it: it.chat([]), ValueError, "needs a message"),
        (lambda it: it.chat("Hi"), TypeError, "messages must be a list"),
        (lambda it: it.chat([QUESTION, [{"content": "Hi"}]]), TypeError, r"conversation 1: messages\[0\].role"),
        (lambda it: it.chat(QUESTION, chat_template="{% if %}"), ValueError, "line 1"),
    ],
)
def test_bad_requests(stub, call, kind, message):
    with pytest.raises(kind, match=message):
        call(stub)
    assert stub.generate("Hi", greedy(max_tokens=1))[0].finished


def test_a_failed_device_is_an_error(stub_model):
    with pytest.raises(RuntimeError, match="fatal token"):
        LLM(stub_model, **STUB).generate([FATAL_TOKEN])


def test_ctrl_c_aborts_and_other_threads_run_meanwhile(stub):
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt) as kept_traceback:
        stub.generate(["Hi"] * 3, ENDLESS)
    assert stub.generate("Hi", greedy())[0].outputs[0].token_ids == [DRAWN_TOKEN] * 8
    del kept_traceback


def test_threads_share_an_llm(stub):
    def length(count):
        return len(stub.generate("Hi", greedy(max_tokens=count), use_tqdm=False)[0].outputs[0].token_ids)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(length, range(1, 13))) == list(range(1, 13))


def test_a_hundred_thousand_prompts(stub_model):
    prompts = [[1000 + i // 1000, 1000 + i % 1000] for i in range(100_000)]
    outputs = LLM(stub_model, **STUB, max_num_seqs=1024, max_model_len=64).generate(prompts, greedy(max_tokens=1))
    assert [output.prompt_token_ids for output in outputs] == prompts
    assert all(output.outputs[0].token_ids == [DRAWN_TOKEN] for output in outputs)


def test_progress(stub, capsys):
    stub.generate(["a", "b"], greedy(), use_tqdm=False)
    assert capsys.readouterr().err == ""
    stub.generate(["a", "b"], greedy())
    assert "2/2" in capsys.readouterr().err
    own = io.StringIO()
    stub.generate(["a", "b"], greedy(), use_tqdm=lambda **fields: tqdm.tqdm(**fields, file=own))
    assert "2/2" in own.getvalue() and capsys.readouterr().err == ""


def test_deleting_an_llm_frees_the_device(chat_model):
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    gc.collect()
    gc.disable()
    try:
        llm = LLM(chat_model, **SMALL)
        tokenizer, outputs = llm.get_tokenizer(), llm.generate("Hi", greedy(max_tokens=1, logprobs=0))
        loaded = resident()
        del llm
        assert loaded - resident() > 250e6  # The weights are 269 MB.
    finally:
        gc.enable()
    assert tokenizer.decode(outputs[0].prompt_token_ids) == "Hi"


def test_deleting_an_llm_frees_a_cuda_device(tmp_path):
    require("cuda")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama", "num_hidden_layers": 2}))
    free = []
    for _ in range(2):
        llm = LLM(tmp_path, device="cuda", load_format="dummy", skip_tokenizer_init=True, kv_cache_memory_bytes=2**30)
        llm.generate([[5, 6]], greedy(), use_tqdm=False)
        loaded = torch.cuda.mem_get_info()[0]
        del llm
        free.append(torch.cuda.mem_get_info()[0])
        assert free[-1] - loaded > 2**31
    assert free[0] - free[1] < 2**24


def test_each_kind_of_stream_adds_up_to_the_whole(llm, chat_model):
    fields = {"n": 2, "seed": 1, "max_tokens": 10, "logprobs": 1}
    (whole,) = llm.generate("🦊🦊🦊", SamplingParams(**fields))
    engine = AsyncLLMEngine.from_engine_args(AsyncEngineArgs(model=chat_model, **SMALL))

    async def read(kind):
        return [it async for it in engine.generate("🦊🦊🦊", SamplingParams(**fields, output_kind=kind), kind.name)]

    async def read_all():
        return await asyncio.gather(*map(read, RequestOutputKind))

    cumulative, deltas, (final,) = asyncio.run(read_all())
    assert final.outputs == cumulative[-1].outputs == whole.outputs and final.request_id == "FINAL_ONLY"
    assert [it.finished for it in deltas] == [False] * (len(deltas) - 1) + [True]
    for choice in whole.outputs:
        pieces = [piece for it in deltas for piece in it.outputs if piece.index == choice.index]
        assert "".join(piece.text for piece in pieces) == choice.text
        assert [token for piece in pieces for token in piece.token_ids] == choice.token_ids
        assert [row for piece in pieces for row in piece.logprobs] == choice.logprobs
        assert all(choice.text.startswith(it.outputs[choice.index].text) for it in cumulative)
    assert asyncio.run(read(RequestOutputKind.FINAL_ONLY))[0].outputs == whole.outputs


def test_every_way_to_end_a_stream_aborts_it(stub_model):
    engine = AsyncLLMEngine(stub_model, **STUB, max_num_seqs=1)

    async def last(stream):
        return [output async for output in stream][-1]

    async def begun():
        stream = engine.generate("Hi", ENDLESS, "id")
        assert not (await anext(stream)).finished
        return stream

    async def run():
        stream = await begun()
        with pytest.raises(ValueError, match="already running"):
            await anext(engine.generate("Hi", ENDLESS, "id"))
        await engine.abort(["id", "unknown"])
        assert (await last(engine.generate("Hi", greedy(), "other"))).outputs[0].finish_reason == "length"
        output = await last(stream)
        assert output.finished and output.outputs[0].finish_reason == "abort"

        await (await begun()).aclose()
        for delay in (0, 0.05):
            task = asyncio.create_task(last(engine.generate("Hi", ENDLESS, "id")))
            await asyncio.sleep(delay)
            task.cancel()
            await asyncio.wait([task])
        with pytest.raises(ValueError, match="empty"):
            await anext(engine.generate("", ENDLESS, "id"))

        stream = await begun()
        engine.shutdown()
        assert (await last(stream)).outputs[0].finish_reason == "abort"
        with pytest.raises(RuntimeError, match="shut down"):
            await begun()

    asyncio.run(asyncio.wait_for(run(), 60))


def test_the_module_needs_no_other_and_pytorch_may_follow_it(stub_model):
    """In this process, PyTorch came first."""
    script = f"""
import sys
before = set(sys.modules)
from octavo import LLM
llm = LLM(sys.argv[1], **{STUB})
assert {{name.partition(".")[0] for name in set(sys.modules) - before}} - sys.stdlib_module_names == {{"octavo"}}
import torch
assert torch.ones(3).sum() == 3 and llm.generate(torch.tensor([5, 6]))[0].prompt_token_ids == [5, 6]
"""
    subprocess.run([sys.executable, "-c", script, stub_model], cwd=PACKAGES, check=True)
