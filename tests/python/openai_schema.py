"""Checks replies against OpenAI's published description of its API."""

import functools
import json

import jsonschema


def allow_nullable(schema):
    """The description mixes OpenAPI 3.0's `nullable`, which JSON Schema lacks, into its schemas."""
    if schema.get("nullable") is True:
        del schema["nullable"]
        return {"anyOf": [schema, {"type": "null"}]}
    return schema


@functools.cache
def components(test_data):
    return json.loads((test_data / "openai" / "openapi.json").read_text(), object_hook=allow_nullable)["components"]


def violations(test_data, name, value):
    """Where the value departs from the schema of that name, as paths such as "$.choices[0].text"."""
    schema = {"$ref": f"#/components/schemas/{name}", "components": components(test_data)}
    return {error.json_path: error.message for error in jsonschema.Draft202012Validator(schema).iter_errors(value)}
