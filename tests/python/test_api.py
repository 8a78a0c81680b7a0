"""The routes and their fields, on the real chat model."""

import re
import struct
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from tokenizers import Tokenizer

from server import HttpError, serve

COMPLETIONS = "/v1/completions"
CHAT = "/v1/chat/completions"
VOCAB_SIZE = 49152
CONTEXT = 512
EOS = 2
COUNTING = "one two three four"
HI = [{"role": "user", "content": "Hi"}]
SYSTEM_TURN = "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>\n"


@pytest.fixture(scope="module")
def running(chat_model):
    flags = ["--device", "cpu", "--max-model-len", CONTEXT, "--kv-cache-memory-bytes", "256M", "--max-logprobs", 8]
    with serve(chat_model, *flags, "--served-model-name", "smol", 'al"ias') as server:
        yield server


@pytest.fixture
def server(running):
    yield running
    running.assert_recovered()


@pytest.fixture(scope="module")
def client(running):
    with openai.OpenAI(base_url=f"{running.url}/v1", api_key="none", max_retries=0) as client:
        yield client


@pytest.fixture(scope="module")
def tokenizer(chat_model):
    return Tokenizer.from_file(str(chat_model / "tokenizer.json"))


def greedy(prompt=COUNTING, **fields):
    return {"prompt": prompt, "temperature": 0, "max_tokens": 4, "return_token_ids": True, **fields}


def complete(server, prompt=COUNTING, **fields):
    return server.post(COMPLETIONS, greedy(prompt, **fields))["choices"][0]


def join(chunks, index=0):
    """A streamed completion's choice, as it would have been without streaming."""
    pieces = [choice for chunk in chunks for choice in chunk["choices"] if choice["index"] == index]
    assert [piece["finish_reason"] is not None for piece in pieces] == [False] * (len(pieces) - 1) + [True]
    assert all(piece["prompt_token_ids"] is None for piece in pieces[1:])
    keys = pieces[0]["logprobs"] or []
    return {
        **pieces[-1],
        "text": "".join(piece["text"] for piece in pieces),
        "token_ids": [token for piece in pieces for token in piece["token_ids"]],
        "prompt_token_ids": pieces[0]["prompt_token_ids"],
        "logprobs": {key: [entry for piece in pieces for entry in piece["logprobs"][key]] for key in keys} or None,
    }


def complete_both_ways(server, prompt=COUNTING, **fields):
    whole = complete(server, prompt, **fields)
    streamed = join(server.stream(COMPLETIONS, greedy(prompt, **fields)))
    assert streamed == {key: whole[key] for key in streamed}
    return whole


def render(server, messages, **fields):
    tokens = server.post("/tokenize", {"messages": messages, **fields})["tokens"]
    return server.post("/detokenize", {"tokens": tokens})["prompt"]


def test_reports(server, client):
    assert server.get("/health") is None
    assert server.get("/load") == {"server_load": 0}
    assert re.fullmatch(r"\d+\.\d+\.\d+", server.get("/version")["version"])
    models = client.models.list().data
    assert [(model.id, model.max_model_len) for model in models] == [("smol", CONTEXT), ('al"ias', CONTEXT)]
    assert 'vllm:num_requests_running{engine="0",model_name="smol"} 0\n' in server.request("GET", "/metrics")
    assert server.metrics()["vllm:num_preemptions_total"] == 0


def test_completion_through_the_client(server, client, tokenizer):
    reply = client.completions.create(model='al"ias', prompt="1, 2, 3, 4,", temperature=0, user="me", n=1)
    assert (reply.object, reply.model, reply.id[:5]) == ("text_completion", "smol", "cmpl-")
    assert reply.choices[0].text.startswith(" 5, 6, 7")
    assert reply.choices[0].finish_reason == "length"
    prompt_tokens = len(tokenizer.encode("1, 2, 3, 4,").ids)
    assert reply.usage.to_dict() == {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": 16,
        "total_tokens": prompt_tokens + 16,
        "prompt_tokens_details": {"cached_tokens": 0},
    }
    chunks = client.completions.create(model="smol", prompt="1, 2, 3, 4,", temperature=0, max_tokens=3, stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == " 5,"


def test_forms_of_prompt(server, tokenizer):
    texts = [COUNTING, "The river is wide"]
    ids = [tokenizer.encode(text).ids for text in texts]
    alone = [complete(server, text) for text in texts]
    assert [choice["prompt_token_ids"] for choice in alone] == ids
    assert alone[0]["text"] == tokenizer.decode(alone[0]["token_ids"])
    assert complete(server, ids[0]) == alone[0]
    for prompts in (texts, ids):
        reply = server.post(COMPLETIONS, greedy(prompts, n=2))
        assert reply["choices"] == [{**alone[index // 2], "index": index} for index in range(4)]
        assert (reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"]) == (8, 16)
    chunks = server.stream(COMPLETIONS, greedy(texts, n=2))
    assert [join(chunks, index)["text"] for index in range(4)] == [alone[index // 2]["text"] for index in range(4)]


def test_characters_split_across_tokens(server, tokenizer):
    body = greedy("🦊🦊🦊🦊🦊🦊")
    with ThreadPoolExecutor(12) as pool:
        choices = list(
            pool.map(lambda count: complete_both_ways(server, **{**body, "max_tokens": count}), range(1, 13))
        )
    assert [choice["text"] for choice in choices] == [tokenizer.decode(choice["token_ids"]) for choice in choices]
    assert choices[0]["text"] == "\ufffd"
    assert "🦊" in choices[-1]["text"]


def test_stop_strings(server, tokenizer):
    plain = complete(server, max_tokens=6)
    text, first = plain["text"], len(tokenizer.decode(plain["token_ids"][:1]))
    stop = text[first - 1 : first + 2]
    stopped = complete_both_ways(server, max_tokens=6, stop=stop)
    assert (stopped["text"], stopped["finish_reason"], stopped["stop_reason"]) == (
        text[: text.index(stop)],
        "stop",
        stop,
    )
    assert complete_both_ways(server, max_tokens=6, stop=[stop[:-1] + "§"]) == plain
    kept = complete_both_ways(server, max_tokens=6, stop=["§", stop], include_stop_str_in_output=True)
    assert kept["text"] == stopped["text"] + stop


def test_stop_tokens(server):
    tokens = complete(server)["token_ids"]
    stopped = complete_both_ways(server, stop_token_ids=[tokens[1]])
    assert (stopped["token_ids"], stopped["finish_reason"], stopped["stop_reason"]) == (tokens[:2], "stop", tokens[1])

    end = {"logit_bias": {EOS: 100}}
    ended = complete(server, **end)
    assert (ended["token_ids"], ended["text"], ended["finish_reason"], ended["stop_reason"]) == (
        [EOS],
        "",
        "stop",
        None,
    )
    assert complete(server, **end, min_tokens=2)["token_ids"] == [*tokens[:2], EOS]
    assert complete(server, **end, ignore_eos=True)["text"] == ""
    assert complete(server, **end, ignore_eos=True, skip_special_tokens=False)["text"] == "<|im_end|>" * 4


def test_sampling_fields_reach_the_engine(server):
    prompt = "la la la la la la la la"
    likeliest = complete(server, prompt)["token_ids"]
    changes = [{"top_k": 1}, {"top_p": 1e-6}, {"min_p": 1}, {}]
    hot = [complete(server, prompt, temperature=2, seed=1, **change)["token_ids"] for change in changes]
    assert [tokens == likeliest for tokens in hot] == [True, True, True, False]
    assert complete(server, prompt, repetition_penalty=2)["token_ids"] != likeliest
    for penalty in ("frequency_penalty", "presence_penalty"):
        assert complete(server, max_tokens=8, **{penalty: -2}) != complete(server, max_tokens=8, **{penalty: 2})


def test_seeds(server):
    def stories(**seed):
        reply = server.post(COMPLETIONS, {"prompt": "A story:", "n": 4, "temperature": 1, "max_tokens": 32, **seed})
        assert reply["usage"]["prompt_tokens"] == 3
        return tuple(choice["text"] for choice in reply["choices"])

    zero = stories(seed=0)
    assert len(set(zero)) == 4
    assert stories(seed=0.0) == zero
    others = [stories(seed=seed, max_tokens=8) for seed in (0, 1, 2**32, -(2**63), None, None, -1, -1)]
    assert len(set(others)) == len(others)


def test_echo_with_logprobs(server, tokenizer):
    prompts = [[11, 12, 13, 14], [21, 22]]
    choices = server.post(COMPLETIONS, greedy(prompts, echo=True, logprobs=1, max_tokens=1))["choices"]
    for prompt, choice in zip(prompts, choices, strict=True):
        logprobs, ids = choice["logprobs"], prompt + choice["token_ids"]
        tokens = logprobs["tokens"]
        assert tokens == [tokenizer.decode([token], skip_special_tokens=False) for token in ids]
        assert choice["text"] == "".join(tokens)
        assert logprobs["text_offset"] == [len("".join(tokens[:i])) for i in range(len(ids))]
        assert logprobs["token_logprobs"][0] is logprobs["top_logprobs"][0] is None
        for token, logprob, top in list(zip(tokens, logprobs["token_logprobs"], logprobs["top_logprobs"], strict=True))[
            1:
        ]:
            assert top[token] == logprob
            assert len(top) == (1 if logprob == max(top.values()) else 2)
            assert struct.unpack("f", struct.pack("f", logprob)) == (logprob,)


def test_text_offsets_count_characters(server):
    choice = complete_both_ways(server, 'é "a"\\\n\x01\u2028🦊 one two', echo=True, logprobs=0)
    for token, offset in zip(choice["logprobs"]["tokens"], choice["logprobs"]["text_offset"], strict=True):
        assert "\ufffd" in token or choice["text"].startswith(token, offset)
    assert choice["text"].startswith('é "a"\\\n\x01\u2028🦊 one two')


@pytest.mark.parametrize("logprobs", [None, 1])
def test_scoring_without_generating(server, logprobs):
    body = greedy("The river is wide", echo=True, max_tokens=0, logprobs=logprobs)
    choice = complete_both_ways(server, **body)
    assert (choice["text"], choice["token_ids"], choice["finish_reason"]) == ("The river is wide", [], "length")
    assert logprobs is None or len(choice["logprobs"]["token_logprobs"]) == 4
    assert server.post(COMPLETIONS, body)["usage"]["completion_tokens"] == 0


def test_prompt_logprobs(server, tokenizer):
    choice = complete(server, prompt_logprobs=2, echo=True, logprobs=5, max_tokens=1, return_tokens_as_token_ids=True)
    ids, scores = choice["prompt_token_ids"], choice["prompt_logprobs"]
    assert choice["logprobs"]["tokens"][:-1] == [f"token_id:{token}" for token in ids]
    assert all(len(top) >= 5 for top in choice["logprobs"]["top_logprobs"][1:])
    assert scores[0] is None
    for token, entries, logprob in zip(ids[1:], scores[1:], choice["logprobs"]["token_logprobs"][1:-1], strict=True):
        own = entries[str(token)]
        assert (own["logprob"], own["decoded_token"]) == (logprob, tokenizer.decode([token]))
        assert sorted(entry["rank"] for entry in entries.values()) == sorted({1, 2, own["rank"]})
    assert complete(server, prompt_logprobs=2, max_tokens=0)["prompt_logprobs"] == scores


def test_usage_in_a_stream(server):
    body = greedy(list(range(100, 170)), max_tokens=3, request_id="mine")
    assert not any("usage" in chunk for chunk in server.stream(COMPLETIONS, body))
    options = {"include_usage": True, "continuous_usage_stats": True}
    *chunks, last = server.stream(COMPLETIONS, {**body, "stream_options": options})
    assert {chunk["id"] for chunk in [*chunks, last]} == {"cmpl-mine"}
    assert last["choices"] == []
    assert last["usage"] == chunks[-1]["usage"] == server.post(COMPLETIONS, body)["usage"]
    assert (last["usage"]["total_tokens"], last["usage"]["prompt_tokens_details"]) == (73, {"cached_tokens": 64})


def test_default_length_fits_the_context(server):
    reply = server.post(COMPLETIONS, {"prompt": [300] * (CONTEXT - 2), "ignore_eos": True})
    assert reply["usage"]["total_tokens"] == CONTEXT


def test_chat_through_the_client(server, client):
    request = {"model": "smol", "temperature": 0, "logprobs": True, "top_logprobs": 3, "n": 2}
    request["messages"] = [{"role": "user", "content": "What is the capital of France?"}]
    reply = client.chat.completions.create(**request)
    assert (reply.object, reply.id[:9]) == ("chat.completion", "chatcmpl-")
    choice = reply.choices[1]
    assert (choice.index, choice.message.role, choice.finish_reason) == (1, "assistant", "stop")
    assert "Paris" in choice.message.content
    entries = choice.logprobs.content
    assert b"".join(bytes(entry.bytes) for entry in entries[:-1]).decode() == choice.message.content
    for entry in entries:
        assert (entry.top_logprobs[0].token, entry.top_logprobs[0].logprob) == (entry.token, entry.logprob)
        assert len(entry.top_logprobs) == 3

    *chunks, last = client.chat.completions.create(**request, stream=True, stream_options={"include_usage": True})
    opening, *pieces = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == 1]
    assert opening.delta.to_dict() == {"role": "assistant", "content": ""}
    assert "".join(piece.delta.content for piece in pieces) == choice.message.content
    assert [entry for piece in pieces for entry in piece.logprobs.content] == entries
    assert [piece.finish_reason for piece in pieces] == [None] * (len(pieces) - 1) + ["stop"]
    assert (last.object, last.choices, last.usage.total_tokens) == (
        "chat.completion.chunk",
        [],
        reply.usage.total_tokens,
    )


def test_chat_is_a_completion_of_the_template(server, tokenizer):
    body = {"messages": HI, "temperature": 0, "return_token_ids": True, "max_tokens": 9, "max_completion_tokens": 3}
    reply = server.post(CHAT, {**body, "prompt_logprobs": 1})
    prompt = f"{SYSTEM_TURN}<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    expected = complete(server, prompt, max_tokens=3, prompt_logprobs=1)
    assert reply["prompt_token_ids"] == tokenizer.encode(prompt).ids
    assert reply["prompt_logprobs"] == expected["prompt_logprobs"]
    assert (reply["choices"][0]["token_ids"], reply["choices"][0]["finish_reason"]) == (expected["token_ids"], "length")
    opening, *chunks = server.stream(CHAT, body)
    assert opening["prompt_token_ids"] == reply["prompt_token_ids"]
    assert [token for chunk in chunks for token in chunk["choices"][0]["token_ids"]] == expected["token_ids"]


def test_ends_of_a_conversation(server):
    turns = f"{SYSTEM_TURN}<|im_start|>user\nHi<|im_end|>\n"
    assert render(server, HI, add_generation_prompt=False) == turns
    started = [*HI, {"role": "assistant", "content": "Well,"}]
    assert render(server, started, continue_final_message=True) == f"{turns}<|im_start|>assistant\nWell,"


@pytest.mark.parametrize("role", ["system", "user", "tool"])
def test_content_as_parts(server, role):
    def prompt(content):
        return render(server, [{"role": role, "content": content}])

    parts = [{"type": "text", "text": "Name a fruit."}, {"type": "text", "text": "Be brief."}]
    assert prompt(parts[:1]) == prompt("Name a fruit.")
    assert prompt(parts) == prompt("Name a fruit.\nBe brief.")


def test_null_content(server):
    def prompt(**content):
        call = {"id": "1", "type": "function", "function": {"name": "ping", "arguments": ""}}
        result = {"role": "tool", "tool_call_id": "1", "content": "pong"}
        messages = [*HI, {"role": "assistant", "tool_calls": [call], **content}, result]
        reply = server.post(CHAT, {"messages": messages, "max_tokens": 1, "return_token_ids": True})
        return server.post("/detokenize", {"tokens": reply["prompt_token_ids"]})["prompt"]

    assert prompt(content=None) == prompt()
    assert "<|im_start|>assistant\n<|im_end|>\n<|im_start|>tool\npong" in prompt()


def test_tokenize(server, tokenizer):
    text = "Café 🦊 <|im_end|>\x00"
    expected = tokenizer.encode(text)
    assert server.post("/tokenize", {"prompt": text, "return_token_strs": True}) == {
        "count": len(expected.ids),
        "max_model_len": CONTEXT,
        "tokens": expected.ids,
        "token_strs": expected.tokens,
    }
    assert server.post("/tokenize", {"prompt": ""})["tokens"] == []
    assert server.post("/detokenize", {"model": "smol", "tokens": expected.ids}) == {
        "prompt": tokenizer.decode(expected.ids, False)
    }


def test_neutral_and_unknown_fields_change_nothing(server):
    neutral = {"suffix": "", "best_of": 1, "use_beam_search": False, "length_penalty": 1.0, "bad_words": []}
    neutral |= {"response_format": {"type": "text"}, "stop": None, "logit_bias": None, "n": 1.0, "novelty": {"a": 1}}
    assert complete(server, **neutral) == complete(server)
    reply = server.post(CHAT, {"messages": HI, "max_tokens": 1, "tools": [], "tool_choice": "auto", "store": False})
    assert reply["usage"]["completion_tokens"] == 1


def test_ids_outside_the_vocabulary_leave_a_running_stream_alone(server, client):
    request = {"model": "smol", "prompt": COUNTING, "temperature": 0, "max_tokens": 24, "logprobs": 0}
    alone = client.completions.create(**request).choices[0].logprobs.token_logprobs
    stream = client.completions.create(**request, stream=True)
    first = next(stream)
    for token in (-1, VOCAB_SIZE, 2**32 + 1):
        for name, value in {"prompt": [token], "logit_bias": {token: 1}, "stop_token_ids": [token]}.items():
            with pytest.raises(HttpError, match=f"^400: .*{token}") as caught:
                server.post(COMPLETIONS, {**greedy(min_tokens=4), name: value})
            assert caught.value.error["param"] == name
    assert [value for chunk in [first, *stream] for value in chunk.choices[0].logprobs.token_logprobs] == alone


def test_last_token_id_is_accepted(server):
    last = VOCAB_SIZE - 1
    choice = complete(server, [last], logit_bias={last: 100}, stop_token_ids=[last], min_tokens=2)
    assert (len(choice["token_ids"]), choice["stop_reason"]) == (3, last)
