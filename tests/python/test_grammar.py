"""Grammars, through their masks: whatever they let end must be valid."""

import datetime
import enum
import ipaddress
import json
import random
import re
import uuid
from typing import Annotated, Literal

import jsonschema
import pydantic
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from text_probe import Probe, ProbeError

# Tokens that cross the borders between rules, beside one for each byte.
WORDS = ['",', '":', '": "', '"}', '{"', "},", "]}", ', "', "\n  ", " true", "null", "ab", "e t", "12", "0.", "é", "🦊"]
SPECIAL = ["<end>", "<other>"]


class Masks:
    """A vocabulary, and the last grammar that was compiled for it."""

    def __init__(self, probe, folder, end, padding=0):
        self.probe = probe
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.end = self.tokenizer.token_to_id(end)
        self.closers = [self.end, *map(self.tokenizer.token_to_id, '"]},')]
        self.size = probe("load", folder=folder, end=self.end, padding=padding)

    def compile(self, prompt="a", **outputs):
        self.probe("compile", outputs=outputs, prompt=self.encode(prompt))
        return self

    def encode(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def accepts(self, text):
        return self.probe("accepts", ids=self.encode(text))

    def walks(self, count):
        """The texts of those random walks that end."""
        walks = (self.probe("walk", seed=seed, limit=400, favoured=self.closers) for seed in range(count))
        return [self.tokenizer.decode(ids, skip_special_tokens=False) for ids in walks if ids is not None]


@pytest.fixture(scope="module")
def masks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bytes")
    split = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    names = sorted(split.alphabet()) + [split.pre_tokenize_str(word)[0][0] for word in WORDS]
    tokenizer = Tokenizer(models.BPE({name: id for id, name in enumerate(names)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = split, decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.save(str(folder / "tokenizer.json"))
    with Probe("grammar_probe") as probe:
        yield Masks(probe, folder, "<end>", padding=40)


def dumps(value):
    return json.dumps(value, ensure_ascii=False)


def check_walks(masks, schema, count):
    validator = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)(schema)
    texts = masks.walks(count)
    for text in texts:
        assert "\ufffd" not in text
        value = json.loads(text)
        dumps(value).encode()  # Which fails on half of a surrogate pair.
        assert validator.is_valid(value), (schema, text)
    return texts


def test_the_json_schema_test_suite(masks, test_data):
    """Prints the coverage that docs/structured-output.md reports."""
    schemas = accepted = invalid = valid = reached = walks = 0
    for path in sorted((test_data / "json-schema/draft2020-12").glob("*.json")):
        for group in json.loads(path.read_text()):
            schemas += 1
            try:
                masks.compile(json=group["schema"])
            except ProbeError:
                continue
            accepted += 1
            for case in group["tests"]:
                is_allowed = masks.accepts(dumps(case["data"]))
                assert case["valid"] or not is_allowed, (path.name, group["description"], case)
                valid, invalid = valid + case["valid"], invalid + (not case["valid"])
                reached += is_allowed
            walks += len(check_walks(masks, group["schema"], 10))
    print(f"{accepted} of {schemas} schemas, {reached} of {valid} valid instances, {invalid} invalid, {walks} walks")
    assert accepted >= 150
    assert reached >= 200


class Colour(enum.Enum):
    RED = "red"
    QUOTED = 'a "b"\n'


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: Annotated[int, pydantic.Field(ge=1, le=9)] = 9


class Dog(pydantic.BaseModel):
    kind: Literal["dog", "wolf"]
    weight: Annotated[float, pydantic.Field(gt=0, lt=99.5)]


class Tree(pydantic.BaseModel):
    zone: Annotated[str, pydantic.Field(min_length=1, max_length=5, description="Where")]
    children: list["Tree"] = []


class Record(pydantic.BaseModel):
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]
    colour: Colour | None = None
    tree: Tree
    code: Annotated[str, pydantic.Field(pattern=r"^[A-Z]{2}-\d+$", max_length=6)]
    pair: tuple[int, bool]
    scores: dict[str, float]
    when: datetime.datetime
    day: datetime.date
    id: uuid.UUID
    hosts: tuple[ipaddress.IPv4Address, ipaddress.IPv6Address]
    link: pydantic.HttpUrl
    step: Annotated[int, pydantic.Field(multiple_of=5)]


def test_what_pydantic_emits(masks):
    schema = Record.model_json_schema()
    texts = check_walks(masks.compile(json=schema), schema, 60)
    assert len(texts) > 10
    for text in texts:
        Record.model_validate_json(text)
        keys = list(json.loads(text))
        assert keys == [key for key in schema["properties"] if key in keys]


ZOD_EMAIL = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
A_AND_B = {"properties": {"a": {"type": "null"}, "b": {"type": "null"}}}


@pytest.mark.parametrize(
    ("schema", "allowed"),
    [
        ({"type": "string", "format": "email", "pattern": ZOD_EMAIL}, ["a.b@c.org"]),
        ({"type": "integer", "minimum": -(2**53) + 1, "maximum": 2**53 - 1}, [0, 2**53 - 1, -7]),
        ({"type": "string", "pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"}, ["-1.50"]),
        ({"type": "string", "pattern": '^["\\\\\n]+$'}, ['"\\\n']),
        ({"type": "string", "pattern": r"^[a-z]{2,3}-[a-z ]{2,}\.[a-z]{0,200}$"}, ["ab-c d.", "abc-de.f"]),
        ({"type": "string", "format": "email", "maxLength": 30}, ["a.b@c.org"]),
        ({"type": "string", "pattern": "^http"}, ["http://é"]),
        ({"type": "string", "pattern": r"^\w+( \w+)*$", "minLength": 3, "maxLength": 20}, ["ab cd"]),
        ({"type": "string", "pattern": r"^[^\w\s]\S\W\D$"}, ["-é--"]),
        ({"type": "string", "minLength": 2, "maxLength": 3}, ["🦊é", "abc"]),
        ({"type": "string", "enum": ["a", "bb", "cc", 1], "minLength": 2, "pattern": "b"}, ["bb"]),
        ({"$defs": {"n": {"type": "integer"}}, "$ref": "#/$defs/n", "minimum": 3, "maximum": 4}, [3, 4]),
        ({"anyOf": [{"minimum": 7}, {"maximum": -7}], "type": "integer", "multipleOf": 1}, [7, -70]),
        ({"allOf": [{"properties": {"a": {"const": 1}}}, {"required": ["a", "b"]}]}, [{"a": 1, "b": []}]),
        ({**A_AND_B, "minProperties": 1, "maxProperties": 1}, [{"a": None}]),
        ({**A_AND_B, "propertyNames": {"enum": ["b"]}}, [{}, {"b": None}]),
        ({"patternProperties": {"^x-": {"type": "null"}}, "additionalProperties": False}, [{"x-a": None}]),
        ({"properties": {"next": {"$ref": "#"}, "never": False}}, [{"next": {"next": {}}}]),
        ({**DRAFT_4, "items": [{"type": "null"}], "additionalItems": False, "minItems": 1}, [[None]]),
        ({**DRAFT_4, "type": "integer", "minimum": 1, "exclusiveMinimum": True, "maximum": 2}, [2]),
        ({"type": "array", "items": {"type": "boolean"}, "minItems": 2, "maxItems": 3}, [[True] * 2, [False] * 3]),
        ({"type": "integer", "multipleOf": 7, "minimum": -20, "maximum": 20}, [-14, 0, 14]),
    ],
)
def test_keywords_together(masks, schema, allowed):
    assert check_walks(masks.compile(json=schema), schema, 30)
    assert [value for value in allowed if not masks.accepts(dumps(value))] == []


def random_schema(rng, depth):
    def inner():
        return random_schema(rng, depth - 1) if depth and rng.random() < 0.9 else rng.choice([True, {}, False])

    def several(make):
        return [make() for _ in range(rng.randint(1, 3))]

    def constant():
        return rng.choice([None, True, 0, 1, 2.5, "", "a", "ab", "é", [], {"a": 1}])

    patterns = ["^a", "b$", "^(a|bc)+$", "^a*b?c{1,3}$", r"^(\w+,)*x?$", "é"]
    makers = {
        "type": lambda: rng.choice(["object", "array", "string", "integer", "number", ["null", "string"]]),
        "const": constant,
        "enum": lambda: several(constant),
        "pattern": lambda: rng.choice(patterns),
        "required": lambda: rng.sample("abc", rng.randint(1, 2)),
        "properties": lambda: {name: inner() for name in rng.sample("abc", 2)},
        "patternProperties": lambda: {rng.choice(patterns): inner()},
        "multipleOf": lambda: rng.randint(1, 4),
        **dict.fromkeys(["items", "additionalProperties", "propertyNames"], inner),
        **dict.fromkeys(["anyOf", "allOf", "oneOf", "prefixItems"], lambda: several(inner)),
        **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], lambda: rng.randint(-9, 9) / 2),
        **dict.fromkeys(["minLength", "minItems", "minProperties"], lambda: rng.randint(0, 3)),
        **dict.fromkeys(["maxLength", "maxItems", "maxProperties"], lambda: rng.randint(0, 7)),
    }
    return {name: makers[name]() for name in rng.sample(sorted(makers), rng.randint(1, 5))}


def test_random_schemas(masks):
    walks = 0
    for seed in range(300):
        schema = random_schema(random.Random(seed), 2)
        try:
            masks.compile(json=schema)
        except ProbeError:
            continue
        walks += len(check_walks(masks, schema, 5))
    assert walks > 500


def test_bounds_on_numbers_are_exact(masks):
    rng = random.Random(0)
    for _ in range(60):
        kind = rng.choice(["integer", "number"])
        bounds = sorted(round(rng.uniform(-1, 1) * 10 ** rng.randrange(5), rng.randrange(4)) for _ in range(2))
        names = rng.choice(["minimum", "exclusiveMinimum", "$"]), rng.choice(["maximum", "exclusiveMaximum", "$"])
        schema = {"type": kind, **dict(zip(names, [bounds[0], bounds[1] + 2], strict=True))}
        check_walks(masks.compile(json=schema), schema, 5)
        for near in (bounds[0], bounds[1] + 2, 0):
            steps = [-10, -1, 0, 1, 10] if kind == "integer" else [-10, -0.001, 0, 0.001, 10]
            for value in (round(near + step, 3 if kind == "number" else None) + 0 for step in steps):
                assert masks.accepts(dumps(value)) == jsonschema.Draft202012Validator(schema).is_valid(value), schema


def test_formats(masks):
    checker = jsonschema.Draft202012Validator.FORMAT_CHECKER
    for name in ["date", "date-time", "time", "duration", "email", "hostname", "uri", "uri-reference", "regex"]:
        for text in masks.compile(json={"type": "string", "format": name}).walks(20):
            jsonschema.validate(json.loads(text), {"format": name}, format_checker=checker)
    masks.compile(json={"type": "string", "format": "date"})
    assert [masks.accepts(f'"{year}-02-29"') for year in (1900, 2000, 2023, 2024)] == [False, True, False, True]


@pytest.mark.parametrize(
    "pattern", [r"(ab|c){2,3}\d?", r"[^a-z]\.[\]\-é]+", r"^(?:a|b|)$|^c*?$", r"\x41\u00e9{2}a{", r"(?P<n>.)\s\\", ""]
)
def test_regexes(masks, pattern):
    texts = masks.compile(regex=pattern).walks(30)
    assert texts
    assert [text for text in texts if not re.fullmatch(pattern, text)] == []


def test_choices_and_ebnf(masks):
    assert set(masks.compile(choice=["a", "ab", '🦊"\\', ""]).walks(60)) == {"a", "ab", '🦊"\\', ""}
    masks.compile(grammar='root ::= item ("+" item)*  # Sums {\nitem ::= [0-9]{1,2} | "(" root ")"')
    assert [masks.accepts(text) for text in ["1+(22+3)", "1+", "123"]] == [True, False, False]


def test_structural_tags(masks):
    structure = {"begin": "<f=add>", "schema": {"type": "integer"}, "end": "</f>"}
    tag = {"type": "tag", "begin": "<f=add>", "content": {"type": "json_schema", "json_schema": {"type": "integer"}}}
    newer = {"format": {"type": "triggered_tags", "triggers": ["<f="], "tags": [tag | {"end": "</f>"}]}}
    for spelling in [{"structures": [structure], "triggers": ["<f="]}, newer]:
        masks.compile(structural_tag=json.dumps(spelling))
        assert all(map(masks.accepts, ["", "a < b", "a <f=add>1</f> and <<f=add>2</f>."]))
        assert not any(map(masks.accepts, ["<f=sub>1</f>", "<f=add>x</f>", "<f=add>1"]))


def test_white_space_is_bounded(masks):
    value = {"a": [1, {"b": None}], "c": "d"}
    masks.compile(json_object=True)
    assert all(masks.accepts(json.dumps(value, **style)) for style in [{}, {"indent": 4}, {"separators": ",:"}])
    assert not any(map(masks.accepts, ["{\n\n}", "{\n" + " " * 25 + "}", " {}", "{} ", "[]"]))
    masks.compile(json_object=True, disable_any_whitespace=True)
    assert masks.accepts(json.dumps(value))
    assert not masks.accepts(json.dumps(value, indent=1))


@pytest.mark.parametrize("schema", [{"type": "string"}, {"maxLength": 9}, {"pattern": "^.+$"}])
def test_strings_are_utf8_without_control_characters_or_hidden_tokens(masks, schema):
    masks.compile(json=schema)
    byte_of = {masks.encode(chr(byte))[0]: byte for byte in range(128)}
    for code in [*range(0x80, 0xC0), *range(0xC0, 0x800, 0x40), 0x800, *range(0x1000, 0x10000, 0x1000), 0x10000]:
        byte_of |= zip(masks.encode(chr(code)), chr(code).encode(), strict=True)
    id_of = {byte: id for id, byte in byte_of.items()}

    def allowed_after(prefix):
        ids = masks.probe("allowed", ids=[id_of[byte] for byte in b'"' + prefix])
        assert max(ids) < masks.end
        return {byte_of[id] for id in ids if id in byte_of}

    assert allowed_after(b"a").isdisjoint([*range(0x20), *range(0x80, 0xC2)])
    assert allowed_after(b"\xe0") == set(range(0xA0, 0xC0))
    assert allowed_after(b"\xed") == set(range(0x80, 0xA0))
    assert allowed_after(b"\xf0") == set(range(0x90, 0xC0))


def test_a_first_token_that_loses_its_space(test_data):
    with Probe("grammar_probe") as probe:
        llama = Masks(probe, test_data / "tokenizers/llama-2", "</s>")
        spaced, bare = map(llama.tokenizer.token_to_id, ["▁yes", "yes"])
        for prompt, expected in [("a", {bare}), ("<s>", {spaced, bare})]:
            llama.compile(prompt, regex="yes 🦊")
            assert {spaced, bare} & set(probe("allowed", ids=[])) == expected
        assert set(llama.walks(20)) == {"yes 🦊"}


def nested(depth):
    return {"items": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ({"json": {"properties": {"a": 7}}}, "#/properties/a is 7"),
        ({"json": {"pattern": "[a-"}}, "pattern at # is"),
        ({"json": {"enum": []}}, "enum at #"),
        ({"json": {"$ref": "#"}}, "without end"),
        ({"json": {"$ref": "other.json"}}, "only pointers"),
        ({"json": {"$ref": "#/$defs/a"}}, "no pointer"),
        ({"json": {"items": {"uniqueItems": True, "type": "array"}}}, "uniqueItems at #/items"),
        ({"json": {"not": {"type": "null"}}}, "not at #"),
        ({"json": {"oneOf": [{"type": "integer"}, {"minimum": 2}]}}, "oneOf at #"),
        ({"json": {"type": "number", "multipleOf": 0.1}}, "multipleOf at #"),
        ({"json": {"type": "text"}}, "no such type"),
        ({"json": {"required": ["a"], "properties": {"a": {"$ref": "#"}}}}, "no output"),
        ({"json": {"type": "integer", "minimum": 2, "maximum": 1}}, "no output"),
        ({"json": {"minLength": 10**12}}, "minLength at #"),
        ({"json": {"allOf": [{"anyOf": [{}, {}]}] * 40}}, "combinations"),
        ({"json": {"properties": {f"p{i}": {} for i in range(20_000)}}}, "too large"),
        ({"json": json.dumps(nested(300))}, "must hold JSON"),
        ({"regex": "(?=a)"}, "lookarounds"),
        ({"regex": "a^b"}, "anchors"),
        ({"regex": r"(a)\1"}, "not supported"),
        ({"regex": "a{4294967297}"}, "at most"),
        ({"regex": "(" * 5000}, "nested"),
        ({"regex": "".join(f".{{{n}}}" for n in range(100, 200))}, "too large"),
        ({"grammar": "root ::= missing"}, "missing"),
        ({"regex": "a?" * 3000}, "too large"),
        ({"grammar": "root ::= " + '"a"? ' * 3000}, "too large"),
        ({"grammar": "root ::= root"}, "no token"),
        ({"grammar": "start: WORD"}, "Lark"),
        ({"grammar": 'root ::= Regex("a")'}, "macro"),
        ({"grammar": 'root ::= "a"{99999999999}'}, "at most"),
        ({"choice": []}, "something to choose"),
        ({"choice": ["a", 1]}, r"choice\[1\]"),
        ({"regex": "a", "choice": ["a"]}, "only one"),
        ({"regex": "a", "whitespace_pattern": " "}, "whitespace_pattern"),
        ({"structural_tag": {"format": {"type": "dream"}}}, "format.type"),
        ({}, "one of json"),
    ],
)
def test_refusals(masks, outputs, message):
    with pytest.raises(ProbeError, match=message):
        masks.compile(**outputs)
