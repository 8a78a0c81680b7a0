"""The forms of a prompt."""

from typing import TypeAlias, TypedDict


class _Salted(TypedDict, total=False):
    cache_salt: str


class _Labelled(_Salted, total=False):
    prompt: str


class TextPrompt(_Salted):
    prompt: str


class TokensPrompt(_Labelled):
    """The ids reach the model as they are. `prompt` is only handed back in the output."""

    prompt_token_ids: list[int]


PromptType: TypeAlias = str | list[int] | TextPrompt | TokensPrompt
