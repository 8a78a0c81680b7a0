"""Anthropic's Messages and OpenAI's Responses, through the official clients and their stream accumulators."""

import contextlib
import itertools
import json
import re
from types import SimpleNamespace

import anthropic
import openai
import pytest
from tokenizers import Tokenizer

from openai_schema import violations
from server import HttpError, parse, serve
from stub import CONTEXT, FATAL_TOKEN, SCRIPT_MARK, serve_stub

MESSAGES, COUNT, RESPONSES, CHAT = "/v1/messages", "/v1/messages/count_tokens", "/v1/responses", "/v1/chat/completions"
TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}{# <tool_call> </think> #}"
SCHEMA = {"type": "object", "properties": {"zone": {"type": "string"}, "area": {"type": "integer"}}}
ADD = {"name": "add", "description": "a < b & café"}
ANTHROPIC_TOOLS = [{**ADD, "input_schema": SCHEMA}, {"name": "ping", "input_schema": {}}]
FUNCTIONS = [{**ADD, "parameters": SCHEMA}, {"name": "ping", "parameters": {}}]
RESPONSES_TOOLS = [{"type": "function", **function, "strict": False} for function in FUNCTIONS]
INPUT = {"zone": "7 🦊", "area": 7}
ARGUMENTS = json.dumps(INPUT, ensure_ascii=False)
CALLS = f'<tool_call>{{"name": "add", "arguments": {ARGUMENTS}}}</tool_call><tool_call>{{"name": "ping"}}</tool_call>'
THOUGHT = "<think>Hm, é\n</think>\n"
REPLY = f"{THOUGHT}Sure.\n{CALLS}"
HELLO = [{"role": "user", "content": "Hello"}]
MINIMAL = {MESSAGES: {"messages": HELLO, "max_tokens": 2}, RESPONSES: {"input": "Hello", "max_output_tokens": 2}}


@contextlib.contextmanager
def connect(running, key="none"):
    with (
        running as server,
        anthropic.Anthropic(base_url=server.url, api_key=key, max_retries=0, timeout=300) as messages_client,
        openai.OpenAI(base_url=f"{server.url}/v1", api_key=key, max_retries=0) as openai_client,
    ):
        yield SimpleNamespace(server=server, anthropic=messages_client, openai=openai_client)


@pytest.fixture(scope="module")
def stub(chat_model, tmp_path_factory):
    flags = ["--chat-template", TEMPLATE, "--trust-request-chat-template"]
    with connect(serve_stub(chat_model, tmp_path_factory.mktemp("stub"), *flags)) as clients:
        yield clients


@pytest.fixture(scope="module")
def tokenizer(chat_model):
    return Tokenizer.from_file(str(chat_model / "tokenizer.json"))


def script(reply):
    return SCRIPT_MARK + reply + SCRIPT_MARK


def events_of(server, path, body):
    *texts, rest = server.request("POST", path, {**body, "stream": True}).split("\n\n")
    assert rest == ""
    matches = [re.fullmatch(r"event: (\S+)\ndata: (.+)", text) for text in texts]
    events = [parse(match[2]) for match in matches]
    assert [match[1] for match in matches] == [event["type"] for event in events]
    return events


def outline(events):
    return [name.removeprefix("response.") for name, _ in itertools.groupby(event["type"] for event in events)]


def refusal(server, path, body):
    with pytest.raises(HttpError) as caught:
        server.post(path, body)
    return caught.value


def seen_by_template(server, path, body):
    variables = (
        "[messages, tools, add_generation_prompt, enable_thinking | default(none), reasoning_effort | default(0)]"
    )
    template = f"{{{{ raise_exception('<<' ~ ({variables} | tojson) ~ '>>') }}}}"
    message = refusal(server, path, {**body, "chat_template": template}).error["message"]
    return json.loads(re.search("<<(.*)>>", message)[1])


def summarize_message(message):
    blocks = [block.model_dump(include={"type", "text", "thinking", "name", "input"}) for block in message.content]
    usage = message.usage
    prompt_tokens = usage.input_tokens + usage.cache_read_input_tokens
    return blocks, message.stop_reason, message.stop_sequence, prompt_tokens, usage.output_tokens


def create_message(clients, **fields):
    """Both streamed and not, which must agree."""
    whole = clients.anthropic.messages.create(model="", **fields)
    with clients.anthropic.messages.stream(model="", **fields) as stream:
        assert summarize_message(stream.get_final_message()) == summarize_message(whole)
    return whole


def scripted_message(clients, reply, **fields):
    messages = [{"role": "user", "content": script(reply)}]
    defaults = {"max_tokens": 1000, "tools": ANTHROPIC_TOOLS, "extra_body": {"presence_penalty": 1}}
    return create_message(clients, messages=messages, **defaults | fields)


def summarize_item(item):
    if item.type == "function_call":
        return item.name, item.arguments, item.status
    return item.type, "".join(part.text for part in item.content), item.status


def summarize_response(response):
    usage = response.usage.model_dump(exclude={"input_tokens_details"})
    return [summarize_item(item) for item in response.output], response.status, response.incomplete_details, usage


def create_response(clients, **fields):
    """Both streamed and not, which must agree, as must the deltas with what they add up to."""
    whole = clients.openai.responses.create(model="", **fields)
    with clients.openai.responses.stream(model="", **fields) as stream:
        events = list(stream)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert events[-1].type == f"response.{whole.status}"
    final = events[-1].response
    assert summarize_response(final) == summarize_response(whole)
    done = [event.item for event in events if event.type == "response.output_item.done"]
    for index, (item, closed) in enumerate(zip(final.output, done, strict=True)):
        deltas = [event for event in events if event.type.endswith(".delta") and event.output_index == index]
        assert "".join(event.delta for event in deltas) == summarize_item(item)[1]
        assert {closed.id, *(event.item_id for event in deltas)} == {item.id}
        assert summarize_item(closed) == summarize_item(item)
    return whole


def scripted_response(clients, reply, **fields):
    defaults = {"tools": RESPONSES_TOOLS, "extra_body": {"presence_penalty": 1}}
    return create_response(clients, input=script(reply), **defaults | fields)


def test_message_blocks(stub):
    message = scripted_message(stub, REPLY)
    assert summarize_message(message)[:3] == (
        [
            {"type": "thinking", "thinking": "Hm, é\n"},
            {"type": "text", "text": "\nSure."},
            {"type": "tool_use", "name": "add", "input": INPUT},
            {"type": "tool_use", "name": "ping", "input": {}},
        ],
        "tool_use",
        None,
    )
    assert len({block.id for block in message.content[2:] if block.id.startswith("toolu_")}) == 2
    one = scripted_message(stub, CALLS, tool_choice={"type": "auto", "disable_parallel_tool_use": True})
    assert [block.name for block in one.content] == ["add"]
    none = scripted_message(stub, CALLS, tool_choice={"type": "none"})
    assert summarize_message(none)[:2] == ([{"type": "text", "text": CALLS}], "end_turn")
    assert scripted_message(stub, "").content == []


def test_message_events(stub):
    body = {"messages": [{"role": "user", "content": script(REPLY)}], "tools": ANTHROPIC_TOOLS, "presence_penalty": 1}
    events = events_of(stub.server, MESSAGES, {**body, "max_tokens": 1000})
    block = ["content_block_start", "content_block_delta", "content_block_stop"]
    assert outline(events) == ["message_start", *block * 4, "message_delta", "message_stop"]
    assert [index for index, _ in itertools.groupby(event["index"] for event in events[1:-2])] == [0, 1, 2, 3]


def test_stop_sequences(stub):
    message = scripted_message(stub, "one two three", stop_sequences=["four", "wo t"])
    assert summarize_message(message)[:3] == ([{"type": "text", "text": "one t"}], "stop_sequence", "wo t")


def test_calls_that_are_not_whole(stub):
    emptied = [{"type": "tool_use", "name": "add", "input": {}}]
    cut = scripted_message(stub, CALLS, stop_sequences=["area"])
    assert summarize_message(cut)[:3] == (emptied, "stop_sequence", "area")
    malformed = scripted_message(stub, '<tool_call>{"name": "add", "arguments": {"area": seven}}</tool_call>')
    assert summarize_message(malformed)[:2] == (emptied, "end_turn")
    cut = scripted_response(stub, CALLS, extra_body={"presence_penalty": 1, "stop": "area"})
    assert summarize_response(cut)[0] == [("add", '{"zone": "7 🦊", "', "incomplete")]


def test_running_out_anywhere(stub, tokenizer):
    for limit in range(1, len(tokenizer.encode(REPLY).ids), 5):
        message = scripted_message(stub, REPLY, max_tokens=limit)
        assert (message.stop_reason, message.usage.output_tokens) == ("max_tokens", limit)
        response = scripted_response(stub, REPLY, max_output_tokens=limit)
        assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")
        assert response.usage.output_tokens == limit
    thinking = scripted_response(stub, REPLY, max_output_tokens=5)
    assert (thinking.output[0].status, thinking.usage.output_tokens_details.reasoning_tokens) == ("incomplete", 5)


def test_response_items(stub, tokenizer):
    response = scripted_response(stub, REPLY, metadata={"a": "b"})
    items = [("reasoning", "Hm, é\n"), ("message", "\nSure."), ("add", ARGUMENTS), ("ping", "{}")]
    assert summarize_response(response)[:3] == ([(*item, "completed") for item in items], "completed", None)
    assert len({item.id for item in response.output} | {item.call_id for item in response.output[2:]}) == 6
    assert response.usage.output_tokens_details.reasoning_tokens == len(tokenizer.encode(THOUGHT.rstrip()).ids)
    assert (response.metadata, response.tools[0].parameters) == ({"a": "b"}, SCHEMA)
    assert [item.name for item in scripted_response(stub, CALLS, parallel_tool_calls=False).output] == ["add"]
    assert scripted_response(stub, CALLS, tool_choice="none").output_text == CALLS


def test_response_events(stub):
    events = events_of(
        stub.server, RESPONSES, {"input": script(REPLY), "tools": RESPONSES_TOOLS, "presence_penalty": 1}
    )
    expected = ["created", "in_progress"]
    for kind in ["reasoning_text", "output_text", "function_call_arguments", "function_call_arguments"]:
        inner = [f"{kind}.delta", f"{kind}.done"]
        if kind.endswith("text"):
            inner = ["content_part.added", *inner, "content_part.done"]
        expected += ["output_item.added", *inner, "output_item.done"]
    assert outline(events) == [*expected, "completed"]


def test_responses_fit_openais_schema(stub, test_data):
    scripted = {"input": script(REPLY), "tools": RESPONSES_TOOLS, "presence_penalty": 1, "instructions": "Be brief."}
    for body in (MINIMAL[RESPONSES], scripted, {**scripted, "max_output_tokens": 30, "reasoning": {"effort": "low"}}):
        assert not violations(test_data, "Response", stub.server.post(RESPONSES, body))
        for event in events_of(stub.server, RESPONSES, body):
            assert not violations(test_data, "ResponseStreamEvent", event)


STREAM_OPTIONS = [None, {"include_usage": True}, {"include_usage": True, "continuous_usage_stats": True}]


def test_chats_and_models_fit_openais_schema(stub, test_data):
    assert not violations(test_data, "ListModelsResponse", stub.server.get("/v1/models"))
    tools = [{"type": "function", "function": function} for function in FUNCTIONS]
    calling = {"messages": [{"role": "user", "content": script(REPLY)}], "tools": tools, "presence_penalty": 1}
    scored = {**MINIMAL[MESSAGES], "n": 2, "logprobs": True, "top_logprobs": 2, "return_token_ids": True}
    for body, options in zip([calling, {**calling, "max_tokens": 30}, scored], STREAM_OPTIONS, strict=True):
        reply = stub.server.post(CHAT, body)
        assert not violations(test_data, "CreateChatCompletionResponse", reply)
        assert {"prompt_logprobs", "prompt_token_ids", "prompt_text", "kv_transfer_params"} <= set(reply)
        assert {"stop_reason", "token_ids"} <= set(reply["choices"][0])
        for chunk in stub.server.stream(CHAT, {**body, "stream_options": options}):
            assert not violations(test_data, "CreateChatCompletionStreamResponse", chunk)


def test_completions_fit_openais_schema(stub, test_data):
    """But for two nulls that it has no place for, though clients expect them."""

    def departures(reply):
        return list(violations(test_data, "CreateCompletionResponse", reply))

    path, plain = "/v1/completions", {"prompt": "Hello there", "max_tokens": 3}
    scored = {**plain, "n": 2, "logprobs": 2, "return_token_ids": True}
    for body, options in zip([plain, {**plain, "echo": True}, scored], STREAM_OPTIONS, strict=True):
        assert departures(stub.server.post(path, body)) == []
        for chunk in stub.server.stream(path, {**body, "stream_options": options}):
            is_unfinished = any(choice["finish_reason"] is None for choice in chunk["choices"])
            assert departures(chunk) == (["$.choices[0].finish_reason"] if is_unfinished else [])

    echoed = stub.server.post(path, {**plain, "echo": True, "logprobs": 1})
    assert departures(echoed) == ["$.choices[0].logprobs"]
    logprobs = echoed["choices"][0]["logprobs"]
    assert logprobs["token_logprobs"].pop(0) is logprobs["top_logprobs"].pop(0) is None
    assert departures(echoed) == []


def test_an_agents_history_reaches_the_template_as_a_chat_does(stub):
    cached = {"cache_control": {"type": "ephemeral"}}
    calls = [("a", "add", INPUT), ("b", "ping", {})]
    chat = [
        {"role": "system", "content": "One\nTwo"},
        {"role": "user", "content": "Hi\nthere"},
        {
            "role": "assistant",
            "content": "Sure",
            "reasoning": "Hm",
            "tool_calls": [{"id": i, "type": "function", "function": {"name": n, "arguments": a}} for i, n, a in calls],
        },
        {"role": "tool", "tool_call_id": "a", "content": "14"},
        {"role": "tool", "tool_call_id": "b", "content": ""},
        {"role": "user", "content": "Go on"},
    ]
    tools = [{"type": "function", "function": function} for function in FUNCTIONS]
    variables = {"enable_thinking": True, "reasoning_effort": "low"}
    expected = seen_by_template(
        stub.server, CHAT, {"messages": chat, "tools": tools, "chat_template_kwargs": variables}
    )

    def text(words, kind="text"):
        return {"type": kind, "text": words, **cached}

    uses = [{"type": "tool_use", "id": i, "name": n, "input": a} for i, n, a in calls]
    results = [
        {"type": "tool_result", "tool_use_id": "a", "content": [text("14")]},
        {"type": "tool_result", "tool_use_id": "b", "is_error": True},
    ]
    thinking = [{"type": "thinking", "thinking": "Hm", "signature": "x"}, {"type": "redacted_thinking", "data": "x"}]
    body = {
        "system": [text("One"), text("Two")],
        "messages": [
            {"role": "user", "content": "Hi"},
            {"role": "user", "content": [text("there")]},
            {"role": "assistant", "content": [*thinking, text("Sure"), *uses]},
            {"role": "user", "content": [*results, text("Go on")]},
        ],
        "tools": [tool | cached for tool in ANTHROPIC_TOOLS],
        "thinking": {"type": "enabled", "budget_tokens": 1024},
        "output_config": {"effort": "low"},
        "max_tokens": 1,
    }
    assert seen_by_template(stub.server, MESSAGES, body) == seen_by_template(stub.server, COUNT, body) == expected

    items = [
        {"role": "developer", "content": "Two"},
        {"type": "message", "role": "user", "content": [text("Hi", "input_text"), text("there", "input_text")]},
        {"type": "reasoning", "summary": [text("Short", "summary_text")], "content": [text("Hm", "reasoning_text")]},
        {"role": "assistant", "content": [text("Sure", "output_text")]},
        *({"type": "function_call", "call_id": i, "name": n, "arguments": json.dumps(a)} for i, n, a in calls),
        {"type": "function_call_output", "call_id": "a", "output": [text("14", "input_text")]},
        {"type": "function_call_output", "call_id": "b", "output": ""},
        {"role": "user", "content": "Go on"},
    ]
    body = {"instructions": "One", "input": items, "tools": RESPONSES_TOOLS, "reasoning": {"effort": "low"}}
    assert seen_by_template(stub.server, RESPONSES, body) == expected


def test_thinking_can_be_turned_off(stub):
    for path, off in [(MESSAGES, {"thinking": {"type": "disabled"}}), (RESPONSES, {"reasoning": {"effort": "none"}})]:
        overruled = {**off, "chat_template_kwargs": {"enable_thinking": True}}
        seen = [seen_by_template(stub.server, path, MINIMAL[path] | fields)[3] for fields in ({}, off, overruled)]
        assert seen == [None, False, True]


def test_what_agents_send_is_accepted(stub):
    message = stub.anthropic.beta.messages.create(
        model="",
        messages=[{"role": "user", "content": script("Hi")}],
        max_tokens=2 * CONTEXT,
        betas=["interleaved-thinking-2025-05-14"],
        metadata={"user_id": "someone"},
        context_management={"edits": []},
        extra_body={"presence_penalty": 1},
    )
    assert (message.content[0].text, message.stop_reason) == ("Hi", "end_turn")
    extras = {"include": ["reasoning.encrypted_content"], "store": True, "prompt_cache_key": "key"}
    response = scripted_response(stub, "Hi", max_output_tokens=2 * CONTEXT, **extras)
    assert (response.output_text, response.store) == ("Hi", False)


def user(*blocks):
    return [{"role": "user", "content": list(blocks)}]


USE = {"type": "tool_use", "id": "a", "name": "add", "input": {}}
DOCUMENT_RESULT = {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "document"}]}


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"max_tokens": None}, "max_tokens"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "tool", "content": ""}]}, "messages[0].role"),
        ({"messages": user({"type": "document"})}, "messages[0].content[0].type"),
        ({"messages": user()}, "messages[0].content"),
        ({"messages": user(USE)}, "messages[0].content[0].type"),
        ({"messages": user(DOCUMENT_RESULT)}, "messages[0].content[0].content[0].type"),
        ({"messages": [*HELLO, {"role": "assistant", "content": [USE]}]}, "messages[1]"),
        ({"system": 1}, "system"),
        ({"stop_sequences": [1]}, "stop_sequences[0]"),
        ({"stop_sequences": [""]}, "stop_sequences"),
        ({"tool_choice": {"type": "some"}}, "tool_choice.type"),
        ({"tool_choice": {"type": "tool", "name": "absent"}}, "tool_choice.name"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "tools[0].type"),
        ({"tools": [{"name": "add", "strict": 1}]}, "tools[0].strict"),
        ({"tools": [{"name": "add", "input_schema": []}]}, "tools[0].input_schema"),
        ({"output_config": {"format": {"type": "json_schema"}}}, "output_config.format.schema"),
        ({"thinking": {"type": "adaptive"}, "chat_template_kwargs": []}, "chat_template_kwargs"),
        ({"n": 2}, "n"),
    ],
)
def test_bad_messages(stub, fields, name):
    refused = refusal(stub.server, MESSAGES, {**MINIMAL[MESSAGES], "stream": True, **fields})
    assert (refused.status, parse(refused.text)["type"], refused.error["type"]) == (
        400,
        "error",
        "invalid_request_error",
    )
    assert refused.error["message"].startswith(f"{name} ")


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"input": None}, "input"),
        ({"input": []}, "input"),
        ({"input": user({"type": "input_file"})}, "input[0].content[0].type"),
        ({"input": [{"type": "item_reference", "id": "a"}]}, "input[0].type"),
        ({"input": [{"type": "function_call", "call_id": "a", "name": "f", "arguments": "{"}]}, "input[0].arguments"),
        ({"max_output_tokens": -1}, "max_output_tokens"),
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"background": True}, "background"),
        ({"truncation": "auto"}, "truncation"),
        ({"tools": [{"type": "web_search"}]}, "tools[0].type"),
        ({"tools": [{"type": "function", "name": "add", "strict": 1}]}, "tools[0].strict"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tool_choice": {"type": "function", "name": "absent"}}, "tool_choice.name"),
        ({"text": {"format": {"type": "yaml"}}}, "text.format.type"),
        ({"include": ["message.output_text.logprobs"]}, "include[0]"),
        ({"metadata": 1}, "metadata"),
    ],
)
def test_bad_responses(stub, fields, name):
    refused = refusal(stub.server, RESPONSES, {**MINIMAL[RESPONSES], "stream": True, **fields})
    assert (refused.status, refused.error["param"]) == (400, re.match(r"\w+", name)[0])
    assert refused.error["message"].startswith(f"{name} ")


def test_keys_and_unknown_models(chat_model, tmp_path):
    with connect(serve_stub(chat_model, tmp_path, "--api-key", "secret"), "secret") as clients:
        client = clients.anthropic
        for keys in ({}, {"auth_token": "wrong"}, {"api_key": "wrong", "auth_token": "secret"}):
            assert client.with_options(**keys).messages.count_tokens(model="", messages=HELLO).input_tokens > 0
        with pytest.raises(anthropic.AuthenticationError, match="authentication_error"):
            client.with_options(api_key="wrong").messages.create(model="", **MINIMAL[MESSAGES])
        assert refusal(clients.server, MESSAGES, MINIMAL[MESSAGES]).status == 401
        with pytest.raises(anthropic.NotFoundError, match="not_found_error"):
            client.messages.create(model="other", **MINIMAL[MESSAGES])


@pytest.mark.parametrize(("path", "stream"), [(MESSAGES, False), (MESSAGES, True), (RESPONSES, True)])
def test_the_engine_failing(chat_model, tmp_path, tokenizer, path, stream):
    fatal = user({"type": "text", "text": SCRIPT_MARK + tokenizer.decode([FATAL_TOKEN]) + SCRIPT_MARK})
    body = {"messages": fatal, "max_tokens": 9} if path == MESSAGES else {"input": fatal}
    with serve_stub(chat_model, tmp_path, exit_code=1) as server:
        if not stream:
            refused = refusal(server, path, body)
            assert (refused.status, refused.error["type"]) == (500, "api_error")
        elif path == MESSAGES:
            assert events_of(server, path, body)[-1]["error"]["type"] == "api_error"
        else:
            events = events_of(server, path, body)
            assert outline(events) == ["created", "in_progress", "failed"]
            assert events[-1]["response"]["error"]["code"] == "server_error"


def test_a_real_model_answers_as_on_the_chat_route(chat_model):
    question = [{"role": "user", "content": "What is the capital of France? Answer in one short sentence."}]
    system = [{"role": "system", "content": "Be brief."}]
    greedy = {"extra_body": {"temperature": 0}}
    with connect(serve(chat_model, "--max-model-len", 64)) as clients:

        def chat(messages, **fields):
            reply = clients.server.post(CHAT, {"messages": messages, "temperature": 0, "max_tokens": 12, **fields})
            return reply["choices"][0]["message"]["content"], reply["usage"]["prompt_tokens"]

        text, prompt_tokens = chat(system + question)
        assert "Paris" in text
        message = create_message(clients, system="Be brief.", messages=question, max_tokens=12, **greedy)
        counted = clients.anthropic.messages.count_tokens(model="", system="Be brief.", messages=question)
        assert (message.content[0].text, summarize_message(message)[3]) == (text, prompt_tokens)
        assert counted.input_tokens == prompt_tokens
        response = create_response(clients, instructions="Be brief.", input=question, max_output_tokens=12, **greedy)
        assert (response.output_text, response.usage.input_tokens) == (text, prompt_tokens)
        assert response.usage.input_tokens_details.cached_tokens == message.usage.cache_read_input_tokens > 0

        begun = [*question, {"role": "assistant", "content": "The capital of France is"}]
        continued = create_message(clients, system="Be brief.", messages=begun, max_tokens=12, **greedy)
        assert continued.content[0].text == chat(system + begun, continue_final_message=True)[0]
        assert continued.content[0].text.startswith(" Paris")

        endless = {"temperature": 0, "ignore_eos": True}
        full = create_message(clients, messages=question, max_tokens=1000, extra_body=endless)
        assert (full.stop_reason, sum(summarize_message(full)[3:])) == ("model_context_window_exceeded", 64)
