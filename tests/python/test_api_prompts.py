"""The fields that shape a prompt or its place in the cache."""

import pytest

from server import HttpError
from stub import serve_stub

COMPLETIONS = "/v1/completions"
CHAT = "/v1/chat/completions"
CONTEXT = 128
LONG = list(range(1000, 1200))
HI = [{"role": "user", "content": "Hi"}]


@pytest.fixture(scope="module")
def server(chat_model, tmp_path_factory):
    flags = ["--trust-request-chat-template", "--default-chat-template-kwargs", '{"a": "one", "b": "two"}']
    with serve_stub(chat_model, tmp_path_factory.mktemp("stub"), "--max-model-len", CONTEXT, *flags) as server:
        yield server


def prompt_ids(server, **fields):
    reply = server.post(CHAT if "messages" in fields else COMPLETIONS, {**fields, "return_token_ids": True})
    ids = reply.get("prompt_token_ids") or reply["choices"][0]["prompt_token_ids"]
    assert reply["usage"]["prompt_tokens"] == len(ids)
    return ids


def test_truncation(server):
    assert prompt_ids(server, prompt=LONG, truncate_prompt_tokens=5) == LONG[-5:]
    assert prompt_ids(server, prompt=LONG, truncate_prompt_tokens=5, truncation_side="right") == LONG[:5]
    assert prompt_ids(server, prompt=LONG[:3], truncate_prompt_tokens=5) == LONG[:3]
    assert prompt_ids(server, prompt=LONG, truncate_prompt_tokens=-1) == LONG[16 - CONTEXT :]
    assert prompt_ids(server, prompt=LONG, truncate_prompt_tokens=-1, max_tokens=3) == LONG[3 - CONTEXT :]

    messages = [{"role": "user", "content": "word " * 200}]
    whole = server.post("/tokenize", {"messages": messages})["tokens"]
    assert prompt_ids(server, messages=messages, truncate_prompt_tokens=5, max_tokens=1) == whole[-5:]
    assert prompt_ids(server, messages=messages, truncate_prompt_tokens=-1) == whole[1 - CONTEXT :]


def test_echo_gives_what_is_left_of_each_prompt(server):
    body = {"prompt": ["one two three", "one"], "truncate_prompt_tokens": 2, "echo": True, "max_tokens": 0}
    assert [choice["text"] for choice in server.post(COMPLETIONS, body)["choices"]] == [" two three", "one"]


@pytest.mark.parametrize(
    ("path", "body"),
    [(COMPLETIONS, {"prompt": LONG[:40]}), (CHAT, {"messages": [{"role": "system", "content": "salt " * 30}]})],
)
def test_only_the_same_salt_shares_the_cache(server, path, body):
    def hits(salt):
        usage = server.post(path, {**body, "max_tokens": 1, "cache_salt": salt})["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"]

    assert [hits(salt) for salt in ["a", None, "b", "a", None, "b"]] == [0, 0, 0, 32, 32, 32]


def test_a_requests_template_and_variables(server):
    def render(template="{{ a }} {{ b }} {{ eos_token }}", **fields):
        tokens = prompt_ids(server, messages=HI, chat_template=template, max_tokens=1, **fields)
        assert server.post("/tokenize", {"messages": HI, "chat_template": template, **fields})["tokens"] == tokens
        return server.post("/detokenize", {"tokens": tokens})["prompt"]

    assert render() == "one two <|im_end|>"
    assert render(chat_template_kwargs={"a": None, "b": False}) == "one False <|im_end|>"
    for broken in ["{% if %}", "", 7]:
        with pytest.raises(HttpError) as caught:
            render(broken)
        assert (caught.value.status, caught.value.error["param"]) == (400, "chat_template")
