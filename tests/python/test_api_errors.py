"""A bad request gets vLLM's error, naming the field and the value, before any stream starts."""

import openai
import pytest

from server import HttpError, serve
from stub import serve_stub

COMPLETIONS = "/v1/completions"
CHAT = "/v1/chat/completions"
VOCAB_SIZE = 49152
HI = [{"role": "user", "content": "Hi"}]
GOOD = {COMPLETIONS: {"prompt": "Hi"}, CHAT: {"messages": HI}, "/tokenize": {}, "/detokenize": {}}


@pytest.fixture(scope="module")
def running(chat_model, tmp_path_factory):
    with serve_stub(chat_model, tmp_path_factory.mktemp("model"), "--max-model-len", 128) as server:
        yield server


@pytest.fixture
def server(running):
    yield running
    running.assert_recovered()


def refusal(server, path, body):
    with pytest.raises(HttpError) as caught:
        server.post(path, body)
    error = caught.value.error
    assert list(error) == ["message", "type", "param", "code"]
    assert error["code"] == caught.value.status
    return error


def check(server, path, fields, mention, kind="BadRequestError"):
    """The first of the fields is the one at fault."""
    for stream in (False, True):
        error = refusal(server, path, {**GOOD[path], "stream": stream, **fields})
        assert (error["code"], error["type"], error["param"]) == (400, kind, next(iter(fields)))
        assert mention in error["message"]


@pytest.mark.parametrize("path", [COMPLETIONS, CHAT])
@pytest.mark.parametrize(
    ("fields", "mention"),
    [
        ({"model": 7}, "7"),
        ({"n": 1.5}, "1.5"),
        ({"n": True}, "true"),
        ({"max_tokens": 2**32 + 1}, "4294967297"),
        ({"max_tokens": 1e300}, "1e+300"),
        ({"temperature": "hot"}, '"hot"'),
        ({"seed": 2**64}, "seed"),
        ({"seed": 0.5}, "0.5"),
        ({"stop": 7}, "7"),
        ({"stop": ["a", 7]}, "stop[1]"),
        ({"stop_token_ids": [2**32 + 1], "min_tokens": 4}, "4294967297"),
        ({"logit_bias": [1]}, "[1]"),
        ({"logit_bias": {"5": "up"}}, '"up"'),
        ({"ignore_eos": 1}, "1"),
        ({"stream": "yes"}, '"yes"'),
        ({"stream_options": {"include_usage": 1}}, "stream_options.include_usage"),
    ],
)
def test_wrong_types(server, path, fields, mention):
    check(server, path, fields, mention, "Bad Request")


@pytest.mark.parametrize("path", [COMPLETIONS, CHAT])
@pytest.mark.parametrize(
    ("fields", "mention"),
    [
        ({"n": 0}, "0"),
        ({"n": 2**31 - 1}, "2147483647"),
        ({"temperature": -1}, "-1"),
        ({"top_p": 0}, "0"),
        ({"top_k": -2}, "-2"),
        ({"min_p": 1.5}, "1.5"),
        ({"repetition_penalty": 0}, "0"),
        ({"frequency_penalty": 3}, "3"),
        ({"presence_penalty": -3}, "-3"),
        ({"max_tokens": -1}, "-1"),
        ({"max_tokens": 0}, "0"),
        ({"max_tokens": 2**31 - 1}, "2147483647"),
        ({"min_tokens": 9, "max_tokens": 8}, "9"),
        ({"stop": [""]}, "stop"),
        ({"stop_token_ids": [-1], "min_tokens": 4}, "-1"),
        ({"stop_token_ids": [VOCAB_SIZE], "min_tokens": 4}, str(VOCAB_SIZE)),
        *[({"logit_bias": {key: 1}}, key) for key in ["-1", str(VOCAB_SIZE), "4294967297", "5x"]],
        ({"prompt_logprobs": 21}, "21"),
        ({"prompt_logprobs": 0, "stream": True}, "stream"),
        ({"stream_options": {"include_usage": True}, "stream": False}, "stream"),
        ({"request_id": "x" * 257}, "256"),
        ({"allowed_token_ids": []}, "empty"),
        ({"use_beam_search": True}, "only false"),
        ({"response_format": {"type": "yaml"}}, "yaml"),
        ({"guided_regex": "a++"}, "nothing to repeat"),
        *[({"truncate_prompt_tokens": limit}, str(limit)) for limit in [-2, 0, 129]],
        ({"truncation_side": "middle"}, "middle"),
        ({"priority": 1}, "--scheduling-policy"),
        *[({"cache_salt": salt}, "1 to 1024") for salt in ["", "x" * 1025]],
    ],
)
def test_bad_values(server, path, fields, mention):
    check(server, path, fields, mention)


VLLM_FIELDS = """top_k min_p repetition_penalty use_beam_search length_penalty allowed_token_ids bad_words
thinking_token_budget stop_token_ids include_stop_str_in_output ignore_eos min_tokens repetition_detection
skip_special_tokens spaces_between_special_tokens truncate_prompt_tokens truncation_side prompt_logprobs
logprob_token_ids return_tokens_as_token_ids return_token_ids return_token_offsets routed_experts_prompt_start
stream_interval stream_options structured_outputs response_format priority request_id cache_salt kv_transfer_params
ec_transfer_params vllm_xargs add_special_tokens echo"""
VLLM_CHAT_FIELDS = """add_generation_prompt continue_final_message documents chat_template chat_template_kwargs
media_io_kwargs mm_processor_kwargs include_reasoning return_prompt_text return_assistant_tokens_mask tools tool_choice
parallel_tool_calls reasoning_effort"""


@pytest.mark.parametrize(
    ("path", "own"), [(COMPLETIONS, "prompt_embeds suffix"), (CHAT, VLLM_CHAT_FIELDS)], ids=["completions", "chat"]
)
def test_none_of_vllms_fields_is_ignored(server, path, own):
    for name in f"{VLLM_FIELDS} {own}".split():
        assert refusal(server, path, {**GOOD[path], name: -7.5})["param"] == name


def test_empty_prompts_of_gpt2(gpt2):
    with serve(gpt2, "--device", "stub", "--load-format", "dummy") as server:
        for prompt in ["", [""], [], [[]], ["hi", ""]]:
            check(server, COMPLETIONS, {"prompt": prompt}, "empty")
        server.assert_recovered()


def user(content):
    return {"messages": [{"role": "user", "content": content}]}


def tool_call(**function):
    return {"messages": [{"role": "assistant", "tool_calls": [{"function": function}]}]}


@pytest.mark.parametrize(
    ("path", "fields", "mention"),
    [
        *[(COMPLETIONS, {"prompt": prompt}, "empty") for prompt in ["", [""], [], [[]], ["hi", ""]]],
        (COMPLETIONS, {"prompt": [5, -1]}, "-1"),
        (COMPLETIONS, {"prompt": [[5], [VOCAB_SIZE]]}, str(VOCAB_SIZE)),
        (COMPLETIONS, {"prompt": [5] * 129}, "129"),
        (COMPLETIONS, {"prompt": ["a"] * 200, "n": 100}, "16384"),
        (COMPLETIONS, {"prompt": ["a"] * 5000, "stop": "x" * 1000}, "4194304"),
        (COMPLETIONS, {"logprobs": 21}, "21"),
        (COMPLETIONS, {"logprobs": 21, "echo": True}, "21"),
        (COMPLETIONS, {"logprobs": 21, "echo": True, "prompt_logprobs": 1, "stream": False}, "21"),
        (COMPLETIONS, {"prompt_logprobs": 21, "echo": True, "logprobs": 1}, "21"),
        (COMPLETIONS, {"max_tokens": -1, "echo": True}, "-1"),
        (COMPLETIONS, {"suffix": "end"}, '"end"'),
        (CHAT, {"messages": []}, "[]"),
        (CHAT, user("word " * 200), "128"),
        (CHAT, user([{"type": "input_audio"}]), 'messages[0].content[0].type is "input_audio"'),
        (CHAT, user([{"type": "image_url"}]), "images cannot be used"),
        (CHAT, tool_call(name="f", arguments="{"), "arguments"),
        (CHAT, {"max_completion_tokens": -1}, "max_completion_tokens"),
        (CHAT, {"top_logprobs": 21, "logprobs": True}, "top_logprobs"),
        (CHAT, {"top_logprobs": 1}, "logprobs is not true"),
        (CHAT, {"continue_final_message": True, "add_generation_prompt": True}, "add_generation_prompt"),
        (CHAT, {"chat_template": "{{ 1 }}"}, "--trust-request-chat-template"),
        (CHAT, {"tools": [{"function": {"name": "f"}}]}, "--tool-call-parser"),
        (CHAT, {"tools": [{"type": "custom"}]}, "only functions"),
        (CHAT, {"tools": [{"function": {"name": ""}}]}, "needs a name"),
        (CHAT, {"tools": [{"function": {"name": "f", "strict": True}}]}, "--tool-call-parser"),
        (CHAT, {"tool_choice": {"type": "function", "function": {"name": "f"}}}, "no function"),
        (CHAT, {"tool_choice": "required"}, "required"),
        ("/tokenize", {"prompt": "Hi", "messages": HI}, "messages"),
        ("/detokenize", {"tokens": [5, -1]}, "tokens[1] is -1"),
        ("/detokenize", {"tokens": [VOCAB_SIZE]}, str(VOCAB_SIZE)),
    ],
)
def test_bad_values_of_one_route(server, path, fields, mention):
    check(server, path, fields, mention)


@pytest.mark.parametrize(
    ("path", "fields", "mention"),
    [
        (COMPLETIONS, {"prompt": None}, "required"),
        (COMPLETIONS, {"prompt": 7}, "7"),
        (COMPLETIONS, {"prompt": [5, "a"]}, "prompt[1]"),
        (COMPLETIONS, {"prompt": [[5], [6, 2**32 + 1]]}, "prompt[1][1] must be a token id, not 4294967297"),
        (CHAT, {"messages": None}, "required"),
        (CHAT, {"messages": "Hi"}, '"Hi"'),
        (CHAT, {"messages": [None]}, "messages[0].role"),
        (CHAT, user(7), "messages[0].content"),
        (CHAT, user([{"type": "text"}]), "messages[0].content[0].text"),
        (CHAT, tool_call(arguments="{}"), "function.name"),
        (CHAT, {"chat_template_kwargs": []}, "an object"),
        (CHAT, {"tools": [{"type": "function"}]}, "tools[0].function is required"),
        (CHAT, {"tools": [{"function": {"name": "f", "parameters": []}}]}, "parameters must be an object"),
        ("/tokenize", {"prompt": None}, "required"),
        ("/detokenize", {"tokens": "Hi"}, '"Hi"'),
    ],
)
def test_wrong_types_of_one_route(server, path, fields, mention):
    check(server, path, fields, mention, "Bad Request")


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"{",
        b"[]",
        b"null",
        b'{"prompt":"\xff"}',
        b'{"prompt":"\\ud800"}',
        b'{"n":NaN}',
        b'{"n":1e999}',
        b"[" * 50_000,
    ],
    ids=lambda body: repr(body[:20]),
)
def test_bodies_that_are_not_json_objects(server, body):
    error = refusal(server, COMPLETIONS, body)
    assert (error["code"], error["type"], error["param"]) == (400, "Bad Request", None)


def test_messages_are_short_and_valid_whatever_they_quote(server):
    for fields in ({"n": "é" * 9999}, {"model": "é" * 9999}, {"logit_bias": {"1" + "é" * 9999: 1}}):
        assert len(refusal(server, COMPLETIONS, {"prompt": "Hi", **fields})["message"]) < 300


@pytest.mark.parametrize("path", GOOD)
def test_unknown_model(server, path):
    error = refusal(server, path, {**GOOD[path], "model": "other"})
    assert error == {
        "message": "The model `other` does not exist.",
        "type": "NotFoundError",
        "param": "model",
        "code": 404,
    }


def test_the_client_reads_the_error(server):
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")
    with client, pytest.raises(openai.BadRequestError) as caught:
        client.chat.completions.create(model="", messages=HI, top_p=2, stream=True)
    assert caught.value.param == "top_p"
