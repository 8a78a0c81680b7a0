"""Seeded requests for every route, valid and not. None names a host."""

import copy
import json
import random

from pictures import data_url, picture

TEXTS = ["Hello", "", " ", "Grüße \U0001f98a", "a\nb\x00c", "<s></s><image>", '<tool_call>{"name":', "ab" * 300]
ODD = [
    None,
    True,
    False,
    0,
    1,
    -1,
    2,
    21,
    64,
    65536,
    2**31,
    -(2**31),
    2**32 + 1,
    2**63,
    2**64,
    0.5,
    -0.0,
    1e-300,
    1e300,
]
ODD += [*TEXTS, "auto", "none", "\ud800", "{{ 7 * 7 }}", [], {}, [[]], [0], [-1], [""], [None], {"": None}, {"1": 1}]
SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 4},
        "code": {"type": "string", "pattern": "^[a-c]{2}$"},
        "size": {"type": "integer", "minimum": 1, "maximum": 40},
        "tags": {"type": "array", "items": {"$ref": "#/$defs/Tag"}, "maxItems": 2},
    },
    "required": ["name"],
    "$defs": {"Tag": {"anyOf": [{"enum": ["a", 1]}, {"type": "null"}]}},
}
CONSTRAINTS = [
    {"json": SCHEMA, "disable_any_whitespace": True},
    {"regex": r"(yes|no)+ \d{1,3}"},
    {"choice": ["a", "é"]},
    {"grammar": 'root ::= item ("," item)*\nitem ::= [a-z]+'},
    {"json_object": True},
    {"structural_tag": {"structures": [{"begin": "<f>", "schema": SCHEMA, "end": "</f>"}], "triggers": ["<f"]}},
]
IMAGE = data_url(picture(5, 4))

# For each field, the values that it may have.
SAMPLING = {"temperature": [0, 0.7], "top_p": [0.9], "stream": [True, True, False], "model": ["", "tuned"]}
OPENAI = SAMPLING | {
    "n": [2, 3],
    "top_k": [-1, 5],
    "min_p": [0.1],
    "seed": [-1, 7],
    "repetition_penalty": [1.2],
    "frequency_penalty": [0.5],
    "logit_bias": [{"40": 100}, {"41": -3, "2": 5}],
    "min_tokens": [1],
    "stop": ["a", ["é", "bc"]],
    "stop_token_ids": [[40, 41]],
    "include_stop_str_in_output": [True],
    "ignore_eos": [True],
    "skip_special_tokens": [False],
    "return_token_ids": [True],
    "return_tokens_as_token_ids": [True],
    "prompt_logprobs": [0, 2],
    "allowed_token_ids": [[40, 200, 201]],
    "bad_words": [["a", "b c"]],
    "structured_outputs": CONSTRAINTS,
    "stream_options": [{"include_usage": True, "continuous_usage_stats": True}],
    "request_id": TEXTS[3:5],
    "cache_salt": ["pepper"],
    "truncate_prompt_tokens": [-1, 3],
}
FUNCTION = {"name": "add", "description": "Adds", "parameters": SCHEMA, "strict": True}
CALL = {"id": "1", "type": "function", "function": {"name": "add", "arguments": '{"name": "x"}'}}


def user(content):
    return {"role": "user", "content": content}


CHATS = [
    *([user(text)] for text in TEXTS),
    [{"role": "system", "content": "Be brief"}, user([{"type": "image_url", "image_url": {"url": IMAGE}}])],
    [user("Go"), {"role": "assistant", "tool_calls": [CALL]}, {"role": "tool", "tool_call_id": "1", "content": "2"}],
]
CHAT = {
    "logprobs": [True],
    "top_logprobs": [0],
    "max_completion_tokens": [3],
    "tools": [[{"type": "function", "function": FUNCTION}]],
    "tool_choice": ["auto", "none", "required", {"type": "function", "function": {"name": "add"}}],
    "parallel_tool_calls": [False],
    "response_format": [{"type": "json_object"}, {"type": "json_schema", "json_schema": {"schema": SCHEMA}}],
    "continue_final_message": [True],
    "chat_template_kwargs": [{"enable_thinking": False}],
    "reasoning_effort": ["low"],
}
ITEMS = [
    user([{"type": "input_text", "text": "Hi"}, {"type": "input_image", "image_url": IMAGE}]),
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]},
    {"type": "function_call", "call_id": "1", "name": "add", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "1", "output": "2"},
]
RESPONSES = SAMPLING | {
    "instructions": TEXTS,
    "tools": [[{"type": "function", **FUNCTION}]],
    "tool_choice": ["required", {"type": "function", "name": "add"}],
    "text": [{"format": {"type": "json_schema", "name": "x", "schema": SCHEMA}}],
    "reasoning": [{"effort": "none"}],
    "metadata": [{"a": TEXTS[3]}],
}
SOURCE = {"type": "base64", "media_type": "image/png", "data": IMAGE.partition(",")[2]}
USE = {"type": "tool_use", "id": "1", "name": "add", "input": {"name": "x"}}
MESSAGES = [
    [user("Hi"), {"role": "assistant", "content": "Well"}],
    [user([{"type": "image", "source": SOURCE}, {"type": "text", "text": "Hm?"}])],
    [
        user("Go"),
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm"}, USE]},
        user([{"type": "tool_result", "tool_use_id": "1", "content": "2"}]),
    ],
]
ANTHROPIC = SAMPLING | {
    "system": ["Be brief", [{"type": "text", "text": "Be brief"}]],
    "stop_sequences": [["a"]],
    "tools": [[{"name": "add", "input_schema": SCHEMA}]],
    "tool_choice": [{"type": "any"}, {"type": "tool", "name": "add", "disable_parallel_tool_use": True}],
    "thinking": [{"type": "enabled", "budget_tokens": 5}],
    "output_config": [{"format": {"type": "json_schema", "schema": SCHEMA}}],
}
COUNTS = [1, 4, 12]
MODES = {"mode": ["abort", "wait", "keep"]}

# For each path: its weight, the fields that it needs, and those that it may have.
SERVING = {
    "/v1/completions": (
        8,
        {"prompt": [*TEXTS, [40, 41], [[40], "b"]], "max_tokens": COUNTS},
        OPENAI | {"echo": [True], "logprobs": [0, 3], "add_special_tokens": [False]},
    ),
    "/v1/chat/completions": (8, {"messages": CHATS, "max_tokens": COUNTS}, OPENAI | CHAT),
    "/v1/responses": (4, {"input": ["Hi", ITEMS[:1], ITEMS], "max_output_tokens": COUNTS}, RESPONSES),
    "/v1/messages": (4, {"messages": MESSAGES, "max_tokens": COUNTS}, ANTHROPIC),
    "/v1/messages/count_tokens": (1, {"messages": MESSAGES}, ANTHROPIC),
    "/tokenize": (1, {"prompt": TEXTS}, {"messages": CHATS, "return_token_strs": [True], "tools": CHAT["tools"]}),
    "/detokenize": (1, {"tokens": [[40, 200], [], [1, 2]]}, {}),
    "/v1/load_lora_adapter": (
        0.2,
        {"lora_name": ["more", TEXTS[3]], "lora_path": ["adapter"]},
        {"load_inplace": [True]},
    ),
    "/v1/unload_lora_adapter": (0.2, {"lora_name": ["more", TEXTS[3]]}, {}),
    "/reset_prefix_cache": (0.1, {}, {}),
    "/ping": (0.1, {}, {}),
}
# These hold up or refuse the others.
CONTROLS = {
    "/pause": (1, {}, MODES | {"clear_cache": [False], "wait_for_inflight_requests": [True]}),
    "/resume": (1, {}, {}),
    "/sleep": (1, {}, MODES | {"level": [1, 2]}),
    "/wake_up": (1, {}, {"tags": ["weights", ["kv_cache", "weights"]]}),
    "/reload_weights": (1, {}, {"path": ["model", "adapter", "nowhere"]}),
}
REPORTS = ["/", "/v1/models", "/health", "/load", "/metrics", "/version", "/is_paused", "/is_sleeping", "/%zz?a=%"]


def places(value):
    """Each container in it, with each of its keys."""
    keys = value.keys() if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []
    for key in keys:
        yield value, key
        yield from places(value[key])


class RequestMaker:
    def __init__(self, seed, routes=SERVING):
        self.random = random.Random(seed)
        self.routes = routes

    def fields(self):
        """A path, and a body whose fields are each valid, though they may clash."""
        [path] = self.random.choices(list(self.routes), [weight for weight, _, _ in self.routes.values()])
        _, needed, optional = self.routes[path]
        chosen = self.random.sample(list(optional), min(len(optional), self.random.randrange(6)))
        if "tool_choice" in chosen:
            chosen.append("tools")
        values = needed | {name: optional[name] for name in chosen}
        return path, copy.deepcopy({name: self.random.choice(choices) for name, choices in values.items()})

    def spoil(self, body):
        if not (found := list(places(body))):
            return
        (container, key), (other, other_key) = self.random.choice(found), self.random.choice(found)
        way = self.random.randrange(5)
        if way == 0:
            del container[key]
        elif way == 1:
            container[key] = copy.deepcopy(other[other_key])
        elif way == 2 and isinstance(text := container[key], str):
            cut = self.random.randint(0, len(text))
            container[key] = text[:cut] + self.random.choice(["", *'([{*+?\\"|^']) + text[cut + 1 :]
        else:
            container[key] = copy.deepcopy(self.random.choice(ODD))

    def request(self):
        """A method, a path and the bytes of a body."""
        path, body = self.fields()
        for _ in range(self.random.choice([0, 0, 1, 1, 2, 4])):
            self.spoil(body)
        data = json.dumps(body, ensure_ascii=self.random.random() < 0.5).encode(errors="surrogatepass")
        way, cut = self.random.randrange(40), self.random.randrange(len(data))
        if way == 0:
            return self.random.choice(["GET", "GET", "PUT", "OPTIONS"]), self.random.choice([path, *REPORTS]), b""
        if way == 1:
            return "POST", path, data[:cut]
        if way == 2:
            return "POST", path, data[:cut] + self.random.randbytes(2) + data[cut:]
        return "POST", path, data
