"""Our chat templates against transformers', and so our Jinja against jinja2."""

import json
import re
from pathlib import Path

import pytest
import tokenizers
from transformers import AutoTokenizer
from transformers.utils.chat_template_utils import render_jinja_template

from text_probe import Probe, ProbeError

CASES = [
    line.replace("\u23ce", "\n")
    for line in Path(__file__).with_name("jinja_cases.txt").read_text().split("\n")
    if line and not line.startswith("# ")
]
VARIABLES = {
    "text": " Gr\xfc\xdfe, \u03a3\u039f\u03a3 \U0001f98a it's\xa0",
    "odd": 'a"b\\\n\t\x01\x7f\u200b\u2028<&>',
    "numbers": [3, -1, 2.5, 1e16, 1e15, 1e-5, 0.0001, -0.0, 2**64 - 1, True, None],
    "people": [{"name": "bo", "age": 7, "pet": {"kind": "cat"}}, {"name": "Al", "age": 7}, {"name": "Cy", "age": 3}],
    "schema": {"zone": 1, "items": [], "area": {}, "pop": 2},
    "wide": {f"k{i}": i for i in range(20)},
}


def message(role, content, **more):
    return {"role": role, "content": content, **more}


def tool(name, properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    return {"type": "function", "function": {"name": name, "description": "a < b & caf\xe9", "parameters": parameters}}


def tool_turns(arguments, **content):
    calls = [
        {"id": f"call0000{i}", "type": "function", "function": {"name": "find", "arguments": arguments}} for i in (1, 2)
    ]
    results = [message("tool", '{"t": 21.5}', tool_call_id=call["id"], name="find") for call in calls]
    return [USER, {"role": "assistant", **content, "tool_calls": calls}, *results]


SYSTEM = message("system", " Be brief.\n")
USER = message("user", 'Gr\xfc\xdfe \U0001f98a "x" <b> it\'s\n')
ANSWER = message("assistant", "<think>\nhm\n</think>\n\nHello. ")
PARTS = [{"type": "text", "text": "One."}, {"type": "text", "text": " Two. "}]
ARGUMENTS = {"zone": "caf\xe9 'x'", "area": [1, 2.0, None, True], "deep": {"b": {}, "a": "<"}}
TOOLS = [
    tool(
        "find",
        {
            "zone": {"type": "string", "description": "Where.", "enum": ["a", "b"], "default": "a"},
            "area": {"type": "array", "description": "Sizes.", "items": {"type": "number"}},
            "deep": {"type": "object", "description": "More.", "properties": {"a": {"type": ["string", "null"]}}},
        },
    ),
    tool("ping", {}),
]
CONVERSATIONS = [
    [USER],
    [SYSTEM, USER, ANSWER, USER],
    [USER, {**ANSWER, "content": "Hello. ", "reasoning_content": "hm", "thinking": "hm"}],
    [USER, USER, SYSTEM],
    [message("system", PARTS), message("user", PARTS), message("assistant", PARTS)],
    [message("user", [{"type": "image"}, *PARTS])],
    tool_turns(ARGUMENTS),
    tool_turns(ARGUMENTS, content=None),
    tool_turns(json.dumps(ARGUMENTS), content=""),
    [SYSTEM, *tool_turns(ARGUMENTS, content="Looking."), ANSWER, USER],
    [USER, {**tool_turns({})[1], "content": "", "tool_calls": tool_turns(ARGUMENTS)[1]["tool_calls"][:1]}],
]
OPTIONS = [
    {},
    {"add_generation_prompt": True, "tools": TOOLS},
    {
        "add_generation_prompt": True,
        "documents": [{"title": "T", "text": "D"}],
        "variables": {"enable_thinking": False},
    },
    {"continue_final_message": True},
    {
        "tools": [tool("find", {"zone": {"type": "string", "description": "Where."}})],
        "variables": {"functions": "[]", "datetime": "today"},
    },
]
SPECIAL_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}


@pytest.fixture(scope="module")
def probe():
    with Probe() as running:
        yield running


def theirs(source, messages, variables, **options):
    """The prompt, or None for a failure."""
    messages = json.loads(json.dumps(messages))  # transformers would mark both of two messages that are one object.
    try:
        return render_jinja_template([messages], chat_template=source, **options, **variables)[0][0]
    except Exception:
        return None


def ours(probe, messages, **options):
    try:
        return probe("render", messages=messages, **options)
    except ProbeError:
        return None


@pytest.mark.parametrize("case", CASES)
def test_language(probe, case):
    source = case.removeprefix("! ")
    expected = theirs(source, [USER], VARIABLES)
    assert (expected is None) == case.startswith("! ")

    def render():
        probe("load_template", folder=Path(__file__).parent, source=source)
        return probe("render", messages=[USER], variables=VARIABLES)

    if expected is None:
        with pytest.raises(ProbeError):
            render()
    else:
        assert render() == expected


def test_real_templates(probe, test_data, tmp_path):
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(SPECIAL_TOKENS))
    paths = sorted(test_data.glob("chat-templates/*/*.jinja"))
    assert paths
    for path in paths:
        # Keeps the clock from ticking between the two renderings.
        source = re.sub(r"strftime_now\((['\"]).*?\1\)", "strftime_now('today')", path.read_text())
        probe("load_template", folder=tmp_path, source=source)
        rendered = 0
        for messages in CONVERSATIONS:
            for options in OPTIONS:
                variables = {**SPECIAL_TOKENS, **options.get("variables", {})}
                expected = theirs(source, messages, **{**options, "variables": variables})
                assert ours(probe, messages, **options) == expected, (path.name, messages, options)
                rendered += expected is not None
        assert rendered > 0, path.name


# Patterns of the real templates' names. The others have no parser.
TOOL_FORMATS = {
    "hermes": "Bielik|MiMo|Hermes|Qwen-Q|Reka|granite-4",
    "llama3_json": "meta-llama",
    "mistral": "[Mm]istral",
    "openai": "gpt-oss",
    "qwen3_coder": "Nemotron-3|Qwen3-Coder|Qwen3.5|Step",
}
REASONING_FORMATS = {
    "deepseek_r1": "R1-Distill-Llama|llama-cpp-deepseek",
    "openai_gptoss": "gpt-oss",
    "qwen3": "Bielik|GLM|SmolLM3|K2-Thinking|LFM2.5|MiniMax|Nemotron|QwQ|Qwen3-0|Qwen3.5|Reka|Step|Distill-Qwen|"
    "DeepSeek-V3|granite-3|rwkv",
}


def test_real_templates_choose_parsers_that_read_their_calls(probe, test_data, tmp_path):
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(SPECIAL_TOKENS))
    for path in sorted(test_data.glob("chat-templates/*/*.jinja")):
        probe("load_template", folder=tmp_path, source=path.read_text())
        expected = [
            next((name for name, pattern in formats.items() if re.search(pattern, path.stem)), None)
            for formats in [TOOL_FORMATS, REASONING_FORMATS]
        ]
        assert probe("formats") == expected, path.name
        if expected[0] is None:
            continue
        user, turn, *_ = tool_turns(ARGUMENTS, content="")
        turn["tool_calls"] = turn["tool_calls"][: 1 if expected[0] in ("llama3_json", "openai") else 2]
        text = probe("render", messages=[user, turn], tools=TOOLS[:1])
        reply = text.rpartition("it's")[2].rpartition("<|end_header_id|>")[2].rpartition("<|start|>assistant")[2]
        texts = probe("parse_reply", text=reply, tool=TOOLS[0]["function"])
        calls = [(name, json.loads(arguments)) for name, arguments in zip(texts[::2], texts[1::2], strict=True)]
        assert calls == [("find", ARGUMENTS)] * len(turn["tool_calls"]), path.name


def named(**templates):
    return [{"name": name, "template": source} for name, source in templates.items()]


@pytest.mark.parametrize(
    ("config", "files"),
    [
        ({"chat_template": "{{ bos_token }}|{{ eos_token }}|{{ pad_token }}|{{ image_token }}"}, {}),
        ({"chat_template": "{{ unk_token }}"}, {"special_tokens_map.json": '{"unk_token": {"content": "?"}}'}),
        ({"chat_template": named(default="plain", tool_use="tools", rag="{% broken")}, {}),
        ({"chat_template": "config"}, {"chat_template.jinja": "file\r\nof lines\r\n"}),
        ({}, {"chat_template.jinja": "plain", "additional_chat_templates/tool_use.jinja": "tools"}),
    ],
)
def test_where_templates_come_from(probe, tmp_path, config, files):
    tokenizers.Tokenizer(tokenizers.models.BPE({"a": 0}, [])).save(str(tmp_path / "tokenizer.json"))
    tokens = {"bos_token": {"__type": "AddedToken", "content": "<b>"}, "pad_token": None, "image_token": "<i>"}
    config = {"tokenizer_class": "GPT2Tokenizer", **tokens, **config}
    for name, text in {"tokenizer_config.json": json.dumps(config), **files}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text.encode())
    reference = AutoTokenizer.from_pretrained(tmp_path)
    assert probe("load_template", folder=tmp_path)
    for tools in [None, TOOLS]:
        expected = reference.apply_chat_template([USER], tools=tools, tokenize=False)
        assert probe("render", messages=[USER], tools=tools) == expected


def test_a_processors_template_a_broken_one_and_none(probe, tmp_path):
    assert not probe("load_template", folder=tmp_path)
    (tmp_path / "chat_template.json").write_text('{"chat_template": "{{ messages | length }}"}')
    assert probe("load_template", folder=tmp_path)
    assert probe("render", messages=[USER]) == "1"
    (tmp_path / "chat_template.jinja").write_bytes(b"\xef\xbb\xbfhello")
    probe("load_template", folder=tmp_path)
    assert probe("render", messages=[USER]) == "hello"
    with pytest.raises(ProbeError, match="the template is empty"):
        probe("load_template", folder=tmp_path, source="")
    (tmp_path / "chat_template.jinja").write_text("\n{% if x %}")
    with pytest.raises(ProbeError, match=r"chat_template\.jinja: line 2: expected endif"):
        probe("load_template", folder=tmp_path)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"messages": []}, "must not be empty"),
        ({"messages": ["hi"]}, "messages must be a list of objects"),
        ({"tools": {}}, "tools must be a list of objects"),
        ({"variables": []}, "must be an object"),
        ({"continue_final_message": True, "add_generation_prompt": True}, "needs add_generation_prompt to be false"),
        ({"continue_final_message": True, "messages": [message("user", None)]}, "no text to continue"),
        ({"continue_final_message": True}, "drops some of the final message"),
        ({"messages": [SYSTEM]}, "^No system role$"),
    ],
)
def test_bad_requests(probe, tmp_path, arguments, error):
    source = "{{ raise_exception('No system role') if messages[0].role == 'system' }}"
    probe("load_template", folder=tmp_path, source=source)
    with pytest.raises(ProbeError, match=error):
        probe("render", **{"messages": [USER], **arguments})


@pytest.mark.parametrize(
    ("before", "body", "wanted"),
    [
        ("", "{{ m.content }}{% for call in m.tool_calls %}{% endfor %}", False),
        ("", "{% for part in other.content %}{% endfor %}", False),
        ("", "{% for part in m['content'] | selectattr('text') %}{% endfor %}", True),
        ("", "{% set c = m.content %}{% for part in c %}{% endfor %}", True),
        ("{% macro show(c) %}{% for part in c %}{% endfor %}{% endmacro %}", "{{ show(m.content) }}", True),
    ],
)
def test_content_format(probe, tmp_path, before, body, wanted):
    source = before + "{% set rest = messages[1:] %}{% for m in rest %}" + body + "{% endfor %}"
    probe("load_template", folder=tmp_path, source=source)
    assert probe("wants_content_parts") == wanted
