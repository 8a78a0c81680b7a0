"""Structured output, forced tools and the other limits on tokens, on every route."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import anthropic
import jsonschema
import openai
import pydantic
import pytest

from conftest import program
from server import HttpError, serve
from stub import DRAWN_TOKEN, SCRIPT_MARK, scripted, serve_stub
from test_api_tools import FORMATS, TEMPLATE, model  # noqa: F401

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
HI = [{"role": "user", "content": "Hi"}]
# Left to itself, the stub takes the lowest token that is allowed: this has only one way to go.
SCHEMA = {"type": "object", "properties": {"zone": {"const": "é"}, "area": {"const": 7}}, "required": ["area", "zone"]}
VALUE = {"zone": "é", "area": 7}
ADD = {"name": "add", "parameters": {"properties": {"a": {"type": "integer"}}, "required": ["a"]}}
FIXED = {"name": "fixed", "parameters": SCHEMA}


def tools(*functions, **extra):
    return [{"type": "function", "function": function | extra} for function in functions]


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "s", "schema": schema}}


def template(hint, ending=""):
    return {"chat_template": TEMPLATE + "{# " + hint + " #}", "chat_template_kwargs": {"ending": ending}}


@pytest.fixture(scope="module")
def server(model, tmp_path_factory):  # noqa: F811
    flags = ["--chat-template", TEMPLATE, "--trust-request-chat-template", "--guided-decoding-backend", "outlines"]
    with serve_stub(model, tmp_path_factory.mktemp("stub"), *flags) as running:
        yield running
        running.assert_recovered()


def chat(server, **body):
    """Content, calls and finish reason, which a stream must give alike."""
    body = {"messages": HI, "max_tokens": 200, **body}
    [choice] = server.post(CHAT, body)["choices"]
    calls = [[call["function"]["name"], call["function"]["arguments"]] for call in choice["message"]["tool_calls"]]
    whole = choice["message"]["content"] or "", calls, choice["finish_reason"]
    content, calls = "", []
    for chunk in server.stream(CHAT, body):
        [choice] = chunk["choices"]
        content += choice["delta"].get("content") or ""
        for call in choice["delta"].get("tool_calls", []):
            assert ("id" in call) == (call["index"] == len(calls))
            if "id" in call:
                calls.append([call["function"]["name"], ""])
            calls[call["index"]][1] += call["function"]["arguments"]
    assert (content, calls, choice["finish_reason"]) == whole
    return whole


def refusal(server, path, body):
    with pytest.raises(HttpError) as caught:
        server.post(path, body)
    assert caught.value.status == 400
    return caught.value.error


@pytest.mark.parametrize(
    "fields",
    [
        {"response_format": schema_format(SCHEMA)},
        {"structured_outputs": {"json": SCHEMA, "regex": None, "disable_additional_properties": True}},
        {"guided_json": json.dumps(SCHEMA)},
        {"guided_choice": [json.dumps(VALUE)]},
        {"guided_regex": r'\{"zone": "é", "area": 7\}'},
        {"guided_grammar": "root ::= " + json.dumps(json.dumps(VALUE, ensure_ascii=False))},
        {"response_format": {"type": "structural_tag", "format": {"type": "json_schema", "json_schema": SCHEMA}}},
    ],
)
def test_every_spelling(server, fields):
    content, _, finish = chat(server, **fields)
    assert (list(json.loads(content).items()), finish) == (list(VALUE.items()), "stop")
    choices = server.post(COMPLETIONS, {"prompt": ["a", "b"], "n": 2, "max_tokens": 99, **fields})["choices"]
    assert [json.loads(choice["text"]) for choice in choices] == [VALUE] * 4


def test_endings(server):
    body = {"prompt": "a", "max_tokens": 20, "guided_choice": ["no"]}
    for extra, finish in [({"min_tokens": 10}, "stop"), ({"ignore_eos": True}, "length")]:
        [choice] = server.post(COMPLETIONS, body | extra)["choices"]
        assert (choice["text"], choice["finish_reason"]) == ("no", finish)
    # A stop token cannot cut it short.
    [token] = server.post("/tokenize", {"prompt": "no"})["tokens"]
    body |= {"prompt": f"{SCRIPT_MARK}no{SCRIPT_MARK}", "presence_penalty": 1, "stop_token_ids": [token]}
    assert server.post(COMPLETIONS, body)["choices"][0]["text"] == "no"


@pytest.mark.parametrize(("ending", "opening"), [("", "<think>"), ("<think>", "")])
def test_reasoning_is_free(server, ending, opening):
    fields = scripted(opening + "Not { JSON.</think>") | template("</think>", ending)
    [choice] = server.post(CHAT, fields | {"guided_json": SCHEMA, "max_tokens": 99})["choices"]
    assert (choice["message"]["reasoning"], json.loads(choice["message"]["content"])) == ("Not { JSON.", VALUE)
    content, [[name, _]], _ = chat(server, **fields, tools=tools(FIXED), tool_choice=tools({"name": "fixed"})[0])
    assert (content, name) == ("", "fixed")


@pytest.mark.parametrize("hint", ["", *(hint for hint, _ in FORMATS.values())])
def test_forced_calls(server, hint):
    fields = template(hint) | {"tools": tools(ADD, {"name": "ping"}, FIXED)}
    assert chat(server, **fields, tool_choice=tools({"name": "ping"})[0]) == ("", [["ping", "{}"]], "tool_calls")
    fields |= {"tools": tools(FIXED), "tool_choice": "required", "parallel_tool_calls": False}
    content, [[name, arguments]], finish = chat(server, **fields)
    assert (content, name, json.loads(arguments), finish) == ("", "fixed", VALUE, "tool_calls")
    length = server.post(CHAT, {"messages": HI, **fields})["usage"]["completion_tokens"]
    for max_tokens in range(1, length, 9):
        _, calls, finish = chat(server, **fields, max_tokens=max_tokens)
        assert finish == "length"
        assert all(arguments.startswith(begun) for _, begun in calls)


ONE, TWO = ('{"name": "add", "arguments": {"a": 1}}', '{"name": "add", "arguments": {"a": 2}}')
TAGGED = f"<tool_call>\n{ONE}\n</tool_call>\n<tool_call>\n{TWO}\n</tool_call>"


@pytest.mark.parametrize(
    ("parser", "reply"),
    [
        ("hermes", TAGGED),
        ("qwen3_coder", TAGGED),
        ("mistral", f"[TOOL_CALLS] [{ONE}, {TWO}]"),
        ("llama3_json", f"{ONE}; {TWO}".replace("arguments", "parameters")),
        ("pythonic", f"[{ONE}, {TWO}]"),
    ],
)
def test_strict_tools_leave_the_choice_to_the_model(server, parser, reply):
    fields = template(FORMATS[parser][0]) | {"tools": tools(ADD, strict=True)}
    calls = [["add", '{"a": 1}'], ["add", '{"a": 2}']]
    assert chat(server, **fields, **scripted("No {call} < 1")) == ("No {call} < 1", [], "stop")
    assert chat(server, **fields, **scripted(reply)) == ("", calls, "tool_calls")
    assert chat(server, **fields, **scripted(reply), guided_choice=["no"]) == ("", calls, "tool_calls")
    assert chat(server, **fields, **scripted(reply), parallel_tool_calls=False) == ("", calls[:1], "tool_calls")
    _, [[_, arguments], *_], _ = chat(server, **fields, **scripted(reply.replace("1", "true")))
    jsonschema.validate(json.loads(arguments), ADD["parameters"])


def test_responses(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0) as client:
        text = {"format": {"type": "json_schema", "name": "s", "schema": SCHEMA}}
        response = client.responses.create(input="Hi", text=text)
        assert (json.loads(response.output_text), response.text.format.type) == (VALUE, "json_schema")
        fields = {"tools": [{"type": "function", "strict": True, **FIXED}], "parallel_tool_calls": False}
        for choice in ["required", {"type": "function", "name": "fixed"}]:
            response = client.responses.create(input="Hi", tool_choice=choice, **fields)
            assert [json.loads(call.arguments) for call in response.output] == [VALUE]
            assert response.tools[0].strict


def test_anthropic(server):
    output = {"type": "json_schema", "schema": SCHEMA}
    offered = [{"name": "fixed", "input_schema": SCHEMA}]
    with anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0) as client:

        def create(**fields):
            return client.messages.create(model="", max_tokens=200, messages=HI, extra_body=fields)

        for fields in [{"output_config": {"format": output}}, {"output_format": output}]:
            assert json.loads(create(**fields).content[0].text) == VALUE
        for choice in [{"type": "any", "disable_parallel_tool_use": True}, {"type": "tool", "name": "fixed"}]:
            message = create(tools=offered, tool_choice=choice)
            assert ([block.input for block in message.content], message.stop_reason) == ([VALUE], "tool_use")


@pytest.mark.parametrize("stream", [False, True])
def test_bad_schemas_are_refused_before_any_stream(server, stream):
    for schema in [{"properties": {"a": 7}}, {"pattern": "[a-"}, {"enum": []}, {"$ref": "#"}, "DEEP"]:
        body = json.dumps({"messages": HI, "stream": stream, "response_format": schema_format(schema)})
        error = refusal(server, CHAT, body.replace('"DEEP"', "[" * 50_000 + "]" * 50_000).encode())
        assert schema == "DEEP" or error["param"] == "response_format"
    unique = {"name": "f", "parameters": {"properties": {"a": {"type": "array", "uniqueItems": True}}}}
    for fields, param, words in [
        ({"tools": tools(ADD, unique), "tool_choice": "required"}, "tools", "tools[1]: uniqueItems at #/properties/a"),
        ({"tool_choice": "required"}, "tool_choice", "no tools"),
        ({"tools": tools(ADD), "tool_choice": tools(FIXED)[0]}, "tool_choice", "no function"),
        ({"guided_regex": "a", "guided_choice": ["a"]}, "guided_choice", "only one"),
        ({"response_format": {"type": "json_schema"}}, "response_format", "json_schema.schema"),
    ]:
        error = refusal(server, CHAT, {"messages": HI, "stream": stream, **fields})
        assert (error["param"], words in error["message"]) == (param, True), error


def test_many_grammars_at_once(server):
    def complete(index):
        body = {"prompt": "a", "guided_choice": [str(index // 2)]}
        return server.post(COMPLETIONS, body)["choices"][0]["text"]

    # More than the cache holds, and each twice.
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(complete, range(600))) == [str(index // 2) for index in range(600)]


def test_allowed_tokens_and_bad_words(server):
    def drawn(**fields):
        body = {"prompt": "a", "max_tokens": 2, "return_token_ids": True, **fields}
        return server.post(COMPLETIONS, body)["choices"][0]["token_ids"]

    size = 49152
    assert drawn(allowed_token_ids=[size - 1]) == [size - 1] * 2
    assert DRAWN_TOKEN not in drawn(bad_words=[server.post("/detokenize", {"tokens": [DRAWN_TOKEN]})["prompt"]])
    for name, value in [
        *(("allowed_token_ids", ids) for ids in ([-1], [size], [2**32 + 1], [], "a")),
        *(("bad_words", words) for words in ([""], [1], "a")),
    ]:
        assert refusal(server, COMPLETIONS, {"prompt": "a", name: value})["param"] == name


def test_the_flag_and_run_batch(chat_model, tmp_path):
    config = '{"backend": "xgrammar", "disable_any_whitespace": true}'
    with serve_stub(chat_model, tmp_path, "--structured-outputs-config", config) as spaced:
        assert chat(spaced, guided_json=SCHEMA)[0] == '{"zone": "é", "area": 7}'
    with pytest.raises(RuntimeError, match="--reasoning-parser"):
        serve_stub(chat_model, tmp_path, "--structured-outputs-config", '{"reasoning_parser": "qwen3"}').__enter__()
    rows = [
        {"custom_id": str(index), "method": "POST", "url": CHAT, "body": {"messages": HI, "guided_json": schema}}
        for index, schema in enumerate([SCHEMA, {"enum": []}])
    ]
    (tmp_path / "in").write_text("\n".join(map(json.dumps, rows)))
    flags = ["--model", tmp_path, "--device", "stub", "--load-format", "dummy"]
    subprocess.run([program("octavo"), "run-batch", "-i", tmp_path / "in", "-o", tmp_path / "out", *flags], check=False)
    good, bad = (json.loads(line)["response"] for line in (tmp_path / "out").read_text().splitlines())
    assert (json.loads(good["body"]["choices"][0]["message"]["content"]), bad["status_code"]) == (VALUE, 400)


class City(pydantic.BaseModel):
    name: str = pydantic.Field(max_length=20)
    population: int = pydantic.Field(ge=0, le=10**8)


@pytest.mark.download
def test_the_real_model(chat_model):
    with serve(chat_model) as real, openai.OpenAI(base_url=f"{real.url}/v1", api_key="none") as client:
        question = [{"role": "user", "content": "What is the capital of France? Answer in JSON."}]
        fields = {"model": "", "messages": question, "temperature": 0, "max_tokens": 100}
        assert "Paris" in client.chat.completions.parse(**fields, response_format=City).choices[0].message.parsed.name
        offered = [openai.pydantic_function_tool(City)]
        reply = client.chat.completions.parse(**fields, tools=offered, tool_choice=tools({"name": "City"})[0])
        [call] = reply.choices[0].message.tool_calls
        assert (call.function.name, type(call.function.parsed_arguments)) == ("City", City)
