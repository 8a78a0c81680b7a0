"""gpt-oss's Harmony format on each protocol, with replies that the stub is told to give."""

import json
import re

import anthropic
import openai
import pytest
from tokenizers import Tokenizer

from stub import scripted, serve_stub
from test_api_tools import ARGUMENTS, CALLS, FORMATS, TEMPLATE, TOOLS, ask, connect, create, summary

# The chat model's own special tokens, and the markers that take their places.
MARKERS = {
    "<reponame>": "<|start|>",
    "<file_sep>": "<|channel|>",
    "<filename>": "<|message|>",
    "<gh_stars>": "<|end|>",
    "<issue_start>": "<|constrain|>",
    "<issue_comment>": "<|call|>",
    "<issue_closed>": "<|return|>",
}
SIGN = "{# <|channel|> <|message|> #}"
NEXT = "<|end|><|start|>assistant"
ANALYSIS = f"<|channel|>analysis<|message|>Not {{ JSON.{NEXT}"
PREAMBLE = f"<|channel|>commentary<|message|>Sure.{NEXT}"
FINAL = "<|channel|>final<|message|>"
CALL = f"<|channel|>commentary to=functions.add <|constrain|>json<|message|>{ARGUMENTS}<|call|>"
CALL_AS_IN_THE_TEMPLATE = f" to=functions.add<|channel|>commentary json<|message|>{ARGUMENTS}<|call|>"
THOUGHT = "Not { JSON."
# Left to itself, the stub takes the lowest token that is allowed: this has only one way to go.
SCHEMA = {"type": "object", "properties": {"area": {"const": 7}}, "required": ["area"]}


@pytest.fixture(scope="module")
def model(chat_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("harmony")
    for path in chat_model.glob("*.json"):
        (folder / path.name).write_text(re.sub("|".join(MARKERS), lambda match: MARKERS[match[0]], path.read_text()))
    return folder


@pytest.fixture(scope="module")
def client(model, tmp_path_factory):
    """No flag names a parser."""
    flags = ["--chat-template", TEMPLATE + SIGN, "--trust-request-chat-template"]
    with connect(serve_stub(model, tmp_path_factory.mktemp("stub"), *flags)) as client:
        yield client


@pytest.fixture(scope="module")
def real(test_data):
    return lambda name: {"chat_template": (test_data / "chat-templates/llama.cpp" / f"{name}.jinja").read_text()}


@pytest.fixture(scope="module")
def prompt(client, model):
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))

    def render(**fields):
        reply = create(client, {"max_tokens": 1, "return_token_ids": True, **fields})
        return tokenizer.decode(reply.prompt_token_ids, skip_special_tokens=False)

    return render


def test_channels_and_both_endings(client):
    assert ask(client, f"{ANALYSIS}{FINAL}Yes<|return|>More") == summary(THOUGHT, "Yes")
    assert ask(client, f"{ANALYSIS}{FINAL}Yes", tools=None, skip_special_tokens=False) == summary(THOUGHT, "Yes")
    for call in [CALL, CALL_AS_IN_THE_TEMPLATE]:
        assert ask(client, f"{ANALYSIS}{PREAMBLE}{call}More") == summary(THOUGHT, "Sure.", CALLS[:1], "tool_calls")
    assert ask(client, CALL, tool_choice="none") == summary(content=ARGUMENTS)
    assert ask(client, f"{FINAL}Yes<|return|> or no", ignore_eos=True, max_tokens=7)["content"] == "Yes or no"


def test_every_max_tokens(client, model):
    reply = ANALYSIS + CALL
    length = len(Tokenizer.from_file(str(model / "tokenizer.json")).encode(reply).ids)
    results = [ask(client, reply, max_tokens=limit) for limit in range(1, length, 2)]
    assert {(result["content"], result["finish"]) for result in results} == {("", "length")}
    assert all(THOUGHT.startswith(result["reasoning"]) for result in results)


def test_responses_and_messages(client):
    [message] = scripted(ANALYSIS + PREAMBLE + CALL)["messages"]
    penalty = {"presence_penalty": 1}
    fields = {"input": [message], "tools": [{"type": "function", "name": "add"}], "extra_body": penalty}
    *_, completed = client.responses.create(stream=True, **fields)
    for response in [client.responses.create(**fields), completed.response]:
        reasoning, text, call = response.output
        assert (reasoning.content[0].text, text.content[0].text) == (THOUGHT, "Sure.")
        assert (call.name, call.arguments, call.status) == ("add", ARGUMENTS, "completed")

    tools = [{"name": "add", "input_schema": {"type": "object"}}]
    fields = {"model": "", "max_tokens": 200, "messages": [message], "tools": tools, "extra_body": penalty}
    url = str(client.base_url).removesuffix("/v1/")
    with anthropic.Anthropic(base_url=url, api_key="none") as other, other.messages.stream(**fields) as stream:
        for reply in [stream.get_final_message(), other.messages.create(**fields)]:
            thinking, text, call = reply.content
            assert (thinking.thinking, text.text, call.input) == (THOUGHT, "Sure.", json.loads(ARGUMENTS))
            assert reply.stop_reason == "tool_use"


def test_structured_output_is_the_final_channel(client):
    for reply in [ANALYSIS + FINAL, f"{ANALYSIS}{FINAL}No<|return|>"]:
        result = ask(client, reply, tools=None, guided_json=SCHEMA)
        assert (result["reasoning"], json.loads(result["content"]), result["finish"]) == (THOUGHT, {"area": 7}, "stop")
    assert ask(client, FINAL, tools=None, guided_choice=["a<|end|>b"]) == summary(content="a<|end|>b")
    assert ask(client, ANALYSIS + CALL, guided_json=SCHEMA) == summary(THOUGHT, "", CALLS[:1], "tool_calls")


def test_forced_and_strict_calls(client):
    strict = [{"type": "function", "function": {"name": "add", "parameters": SCHEMA, "strict": True}}]
    cases = [(ANALYSIS + call, "auto") for call in [CALL, CALL_AS_IN_THE_TEMPLATE]]
    cases += [(f"{ANALYSIS}{FINAL}No", choice) for choice in ["required", {"function": {"name": "add"}}]]
    for reply, choice in cases:
        result = ask(client, reply, tools=strict, tool_choice=choice)
        [(name, arguments)] = result["calls"]
        assert (name, json.loads(arguments)) == ("add", {"area": 7})
        assert result == summary(THOUGHT, "", result["calls"], "tool_calls")
    assert ask(client, f"{ANALYSIS}{PREAMBLE}{FINAL}No<|return|>", tools=strict) == summary(THOUGHT, "Sure.\nNo")


def test_flags(model, tmp_path):
    reply = ANALYSIS + CALL
    flags = ["--chat-template", TEMPLATE, "--trust-request-chat-template", "--tool-call-parser", "openai"]
    with connect(serve_stub(model, tmp_path, *flags, "--reasoning-parser", "openai_gptoss")) as client:
        assert ask(client, reply) == summary(THOUGHT, "", CALLS[:1], "tool_calls")
    with connect(serve_stub(model, tmp_path, *flags)) as client:
        assert ask(client, reply) == summary("", THOUGHT, CALLS[:1], "tool_calls")
        with pytest.raises(openai.BadRequestError, match="openai and qwen3 do not go together"):
            ask(client, reply, chat_template=TEMPLATE + "{# </think> #}")


def test_reasoning_effort(client, prompt):
    fields = {"messages": [{"role": "user", "content": "Hi"}], "reasoning_effort": "low"}
    both = {"chat_template": "{{ reasoning_effort }} {{ enable_thinking }}"}
    assert prompt(**fields | both) == "low True"
    assert prompt(**fields | both | {"reasoning_effort": "none"}) == "none False"
    assert prompt(**fields | both, chat_template_kwargs={"reasoning_effort": "high"}) == "high True"
    with pytest.raises(openai.BadRequestError, match="template uses neither"):
        prompt(**fields)


def test_the_real_template_gets_earlier_turns(client, prompt, real):
    template = real("openai-gpt-oss-120b")
    assert ask(client, ANALYSIS + CALL, **template) == summary(THOUGHT, "", CALLS[:1], "tool_calls")
    calls = [{"id": name, "function": {"name": name, "arguments": arguments}} for name, arguments in CALLS]
    messages = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "reasoning": "Hm", "content": "Sure.", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "ping", "content": "pong"},
        {"role": "tool", "tool_call_id": "add", "content": "14"},
    ]
    text = prompt(messages=messages, tools=TOOLS, reasoning_effort="high", **template)
    assert "Reasoning: high" in text
    assert text.endswith(
        f"Hi{NEXT}<|channel|>analysis<|message|>Hm\nSure.{NEXT}{CALL_AS_IN_THE_TEMPLATE}"
        f'<|start|>functions.add to=assistant<|channel|>commentary<|message|>"14"{NEXT}'
        " to=functions.ping<|channel|>commentary json<|message|>{}<|call|>"
        f'<|start|>functions.ping to=assistant<|channel|>commentary<|message|>"pong"{NEXT}'
    )

    messages = [*scripted(" more<|return|>")["messages"], {"role": "assistant", "content": "Some"}]
    assert ask(client, "", messages=messages, continue_final_message=True, **template) == summary(content=" more")


def test_other_real_templates_get_their_own_parsers_or_none(client, real):
    reply = "Hm</think>" + FORMATS["qwen3_coder"][1]
    assert ask(client, reply, **real("Qwen3.5-4B")) == summary("Hm", "", CALLS, "tool_calls")
    for name in ["google-gemma-2-2b-it", "google-gemma-4-31B-it"]:
        assert ask(client, "<think>a</think>b", tools=None, **real(name)) == summary(content="<think>a</think>b")
        with pytest.raises(openai.BadRequestError, match="--tool-call-parser"):
            ask(client, "", tools=TOOLS[:1], **real(name))
