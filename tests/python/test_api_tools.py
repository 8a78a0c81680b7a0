"""Tool calls and reasoning, through the official client, with replies that the stub is told to give."""

import contextlib
import json
import re

import openai
import pytest
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from server import serve
from stub import scripted, serve_stub

# The chat model's own special tokens, and the markers that take their places.
MARKERS = {
    "<reponame>": "<tool_call>",
    "<file_sep>": "</tool_call>",
    "<filename>": "[TOOL_CALLS]",
    "<gh_stars>": "[ARGS]",
    "<issue_start>": "<|python_tag|>",
    "<issue_comment>": "<think>",
    "<issue_closed>": "</think>",
}
TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}{{ ending }}"
PROPERTIES = {"zone": {"type": "string"}, "area": {"type": "integer"}}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "add", "description": "a < b & café", "parameters": {"properties": PROPERTIES}},
    },
    {"type": "function", "function": {"name": "ping"}},
]
ARGUMENTS = '{"zone": "7 🦊", "area": 7}'
CALLS = [("add", ARGUMENTS), ("ping", "{}")]
# What gives a format away in a template, and those calls in it.
FORMATS = {
    "hermes": (
        "<tool_call>",
        f'<tool_call>\n{{"name": "add", "arguments": {ARGUMENTS}}}\n</tool_call>\n'
        '<tool_call>\n{"name": "ping"}\n</tool_call>',
    ),
    "llama3_json": (
        '{"name": function name, "parameters":',
        f'<|python_tag|>{{"name": "add", "parameters": {ARGUMENTS}}}; {{"name": "ping", "parameters": {{}}}}',
    ),
    "mistral": ("[TOOL_CALLS]", f"[TOOL_CALLS]add[ARGS]{ARGUMENTS}[TOOL_CALLS]ping[ARGS]{{}}"),
    "pythonic": ("[func_name1(", "[add(zone='7 🦊', area=7), ping()]"),
    "qwen3_coder": (
        "<tool_call><function=<parameter=",
        "<tool_call>\n<function=add>\n<parameter=zone>\n7 🦊\n</parameter>\n<parameter=area>\n7\n</parameter>\n"
        "</function>\n</tool_call>\n<tool_call>\n<function=ping>\n</function>\n</tool_call>",
    ),
}
HERMES = FORMATS["hermes"][1]


@pytest.fixture(scope="module")
def model(chat_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("markers")
    for path in chat_model.glob("*.json"):
        text = re.sub("|".join(MARKERS), lambda match: MARKERS[match[0]], path.read_text())
        (folder / path.name).write_text(text)
    return folder


@contextlib.contextmanager
def connect(running):
    with running as server, openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0) as client:
        yield client
        server.assert_recovered()


@pytest.fixture(scope="module")
def client(model, tmp_path_factory):
    """No flag names a parser."""
    flags = ["--chat-template", TEMPLATE + "{# <tool_call> </think> #}", "--trust-request-chat-template"]
    with connect(serve_stub(model, tmp_path_factory.mktemp("stub"), *flags)) as client:
        yield client


def create(client, fields, **options):
    return client.chat.completions.create(model="", messages=fields["messages"], extra_body=fields, **options)


def summary(reasoning="", content="", calls=(), finish="stop"):
    return {"reasoning": reasoning, "content": content, "calls": list(calls), "finish": finish}


def summarize(choice):
    message = choice.message
    calls = [(call.function.name, call.function.arguments) for call in message.tool_calls]
    return summary(message.reasoning or "", message.content or "", calls, choice.finish_reason)


def join(chunks, index=0):
    joined = summary(finish=None)
    for choice in (choice for chunk in chunks for choice in chunk.choices if choice.index == index):
        assert joined["finish"] is None
        joined["finish"] = choice.finish_reason
        joined["reasoning"] += getattr(choice.delta, "reasoning", "")
        joined["content"] += choice.delta.content or ""
        calls = joined["calls"]
        for call in choice.delta.tool_calls or []:
            is_new = call.index == len(calls)
            assert [bool(call.id), bool(call.type), bool(call.function.name)] == [is_new] * 3
            if is_new:
                calls.append((call.function.name, ""))
            assert call.index == len(calls) - 1
            calls[-1] = (calls[-1][0], calls[-1][1] + call.function.arguments)
    return joined


def ask(client, reply, **fields):
    """Both streamed and not, which must agree."""
    fields = {**scripted(reply), "tools": TOOLS, **fields}
    whole = summarize(create(client, fields).choices[0])
    assert join(create(client, fields, stream=True)) == whole
    return whole


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_chosen_by_the_template(client, name):
    sign, reply = FORMATS[name]
    template = {"chat_template": f"{TEMPLATE}{{# {sign} #}}"}
    assert ask(client, reply, **template) == summary(calls=CALLS, finish="tool_calls")
    assert ask(client, reply, parallel_tool_calls=False, **template) == summary(calls=CALLS[:1], finish="tool_calls")

    message = create(client, {**scripted(reply), "tools": TOOLS, **template}).choices[0].message
    assert message.content is None
    ids = {call.id for call in message.tool_calls if call.type == "function"}
    assert len(ids) == 2
    assert all(re.fullmatch(r"[A-Za-z0-9]{9}" if name == "mistral" else r"chatcmpl-tool-\w{16}", id) for id in ids)


def test_every_max_tokens(client, model):
    reply = f"<think>Hm</think>Sure.\n{HERMES}"
    length = len(Tokenizer.from_file(str(model / "tokenizer.json")).encode(reply).ids)
    results = [ask(client, reply, max_tokens=limit) for limit in range(1, length + 2)]
    assert results.pop() == summary("Hm", "Sure.", CALLS, "tool_calls")
    assert {result["finish"] for result in results} == {"length"}
    assert [("add", '{"zone": "7')] in [result["calls"] for result in results]


def test_a_call_that_stops_early_is_not_offered_as_whole(client):
    assert ask(client, HERMES, stop="area") == summary(calls=[("add", '{"zone": "7 🦊", "')])


def test_choices_are_parsed_apart(client):
    fields = {**scripted(HERMES), "tools": TOOLS, "n": 3}
    chunks = list(create(client, fields, stream=True))
    expected = [summary(calls=CALLS, finish="tool_calls")] * 3
    assert [join(chunks, index) for index in range(3)] == expected
    assert [summarize(choice) for choice in create(client, fields).choices] == expected


def test_the_clients_own_accumulator(client):
    fields = scripted(HERMES)
    with client.chat.completions.stream(model="", tools=TOOLS, **fields) as stream:
        calls = stream.get_final_completion().choices[0].message.tool_calls
    assert [(call.function.name, call.function.arguments) for call in calls] == CALLS


def test_only_the_parsers_markers_survive_skipping(client):
    reply = "A [ARGS]<tool_call> tag"
    assert ask(client, reply) == summary(content="A <tool_call> tag")
    assert ask(client, reply, skip_special_tokens=False) == summary(content=reply)
    assert ask(client, reply, tool_choice="none") == ask(client, reply, tools=[]) == summary(content="A  tag")
    assert ask(client, HERMES, tool_choice="none", skip_special_tokens=False) == summary(content=HERMES)


def test_reasoning(client):
    reply = "<think>\nHm\n</think>\n\nYes"
    assert ask(client, reply) == ask(client, reply, tools=None) == summary("\nHm\n", "\n\nYes")
    assert ask(client, reply, include_reasoning=False) == summary(content="\n\nYes")
    assert ask(client, "Yes") == summary(content="Yes")
    assert ask(client, "Hm</think>Yes", chat_template_kwargs={"ending": "<think>\n"}) == summary("Hm", "Yes")
    assert ask(client, reply, chat_template_kwargs={"ending": "</think>\n"}) == summary(content="\nHm\n\n\nYes")

    messages = [*scripted(" more</think>Yes")["messages"], {"role": "assistant", "content": "<think>Some"}]
    assert ask(client, "", messages=messages, continue_final_message=True) == summary(" more", "Yes")


def test_flags_overrule_the_template(model, tmp_path):
    flags = ["--chat-template", TEMPLATE + "{# <tool_call> </think> #}", "--enable-auto-tool-choice"]
    parsers = ["--tool-call-parser", "pythonic", "--reasoning-parser", "deepseek_r1"]
    with connect(serve_stub(model, tmp_path, *flags, *parsers)) as client:
        assert ask(client, "Hm</think>[ping()]") == summary("Hm", calls=CALLS[1:], finish="tool_calls")
    parsers = ["--tool-call-parser", "none", "--reasoning-parser", "none"]
    with connect(serve_stub(model, tmp_path, *flags, *parsers)) as client:
        assert ask(client, "<think>Hm</think>Yes", tool_choice="none") == summary(content="HmYes")
        with pytest.raises(openai.BadRequestError, match="--tool-call-parser"):
            ask(client, HERMES)


@pytest.mark.parametrize(
    ("flag", "value", "mention"),
    [
        ("--tool-call-parser", "hermez", "must be hermes, "),
        ("--reasoning-parser", "r1", "must be deepseek_r1, "),
        ("--default-chat-template-kwargs", "{", "invalid JSON"),
        ("--default-chat-template-kwargs", "[]", "JSON object"),
    ],
)
def test_bad_flags_fail_before_the_model_loads(flag, value, mention):
    with pytest.raises(RuntimeError, match=f"exited with 2:\n.*{flag}.*{mention}"), serve("/nowhere", flag, value):
        pass


def test_a_reply_goes_back_to_the_template_as_in_transformers(client, model):
    template = "{{ tools | tojson }}{% for message in messages %}{{ message | tojson }}{% endfor %}{# <tool_call> #}"
    message = create(client, {**scripted(HERMES), "tools": TOOLS}).choices[0].message
    result = {"role": "tool", "content": "14", "tool_call_id": message.tool_calls[0].id}
    calls = message.model_dump()["tool_calls"]
    for call in calls:
        call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    history = [{"role": "assistant", "content": "", "tool_calls": calls}, result]
    expected = AutoTokenizer.from_pretrained(model).apply_chat_template(history, TOOLS, chat_template=template)

    for choice in ["auto", "none"]:
        fields = {"tools": TOOLS, "tool_choice": choice, "chat_template": template, "return_token_ids": True}
        reply = create(client, {"messages": [message.model_dump(), result], "max_tokens": 1, **fields})
        assert reply.prompt_token_ids == expected["input_ids"]
