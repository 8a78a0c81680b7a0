"""Python's values as the native code takes them, and errors that name the ones it cannot."""

import json
import operator
import os
from collections.abc import Iterable, Mapping
from typing import Any

_LARGEST_ID = 2**31 - 1


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's numbers and arrays.
        return value.tolist()
    if isinstance(value, Mapping):
        return {_plain(key) if hasattr(key, "tolist") else key: item for key, item in value.items()}
    if isinstance(value, set | frozenset | range):
        return list(value)
    raise TypeError(f"{value!r:.80} is not plain data")


_ENCODER = json.JSONEncoder(allow_nan=False, default=_plain)


def to_json(fields: Mapping[str, Any]) -> str:
    members = []
    for name, value in fields.items():
        try:
            if value is not None:
                members.append(f"{_ENCODER.encode(name)}:{_ENCODER.encode(value)}")
        except (TypeError, ValueError) as error:
            raise type(error)(f"{name}: {error}") from None
    return "{" + ",".join(members) + "}"


def checked_text(name: str, text: object) -> str:
    if not isinstance(text, str):
        raise TypeError(f"{name} must be a string, not {text!r:.80}")
    text.encode()  # Raises for a lone surrogate.
    return text


def checked_ids(name: str, tokens: Iterable[Any]) -> list[int]:
    """Whether the vocabulary has them is for the engine to say."""
    try:
        ids = list(map(operator.index, tokens))
    except TypeError:
        raise TypeError(f"{name} must be a list of integers, not {tokens!r:.80}") from None
    if ids and (min(ids) < 0 or max(ids) > _LARGEST_ID):
        raise ValueError(f"{name} has {min(ids) if min(ids) < 0 else max(ids)}, which is not a token id")
    return ids


def refuse(**arguments: object) -> None:
    """For vLLM's arguments that Octavo cannot honour, which may only ask for nothing."""
    for name, value in arguments.items():
        if value:
            raise ValueError(f"Octavo does not support {name}")
