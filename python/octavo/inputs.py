"""The forms of a prompt."""

from typing import Any, TypeAlias, TypedDict


class MultiModalDataDict(TypedDict, total=False):
    # One or a list, each a PIL image, an array of height by width by RGB bytes, a file's bytes, or a URL.
    image: Any


class _Extras(TypedDict, total=False):
    cache_salt: str
    multi_modal_data: MultiModalDataDict
    mm_processor_kwargs: dict[str, Any]


class _Labelled(_Extras, total=False):
    prompt: str


class TextPrompt(_Extras):
    prompt: str


class TokensPrompt(_Labelled):
    """The ids are not altered, but for placeholders of images. `prompt` is only handed back in the output."""

    prompt_token_ids: list[int]


PromptType: TypeAlias = str | list[int] | TextPrompt | TokensPrompt
