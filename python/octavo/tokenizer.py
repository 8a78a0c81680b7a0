"""A model's tokenizer, with the usual methods of transformers' but without its tensors or padding."""

import functools
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, overload

from octavo import _native
from octavo._values import checked_ids, checked_text, refuse, to_json


class BatchEncoding(dict[str, Any]):
    @property
    def input_ids(self) -> Any:
        return self["input_ids"]

    @property
    def attention_mask(self) -> Any:
        return self["attention_mask"]


class Tokenizer:
    """From `get_tokenizer`. It does not keep the model loaded."""

    def __init__(self, text: _native.Text) -> None:
        self._text = text
        special = text.special_tokens()
        self.name_or_path = text.folder()
        self.chat_template = text.template_source() or None
        self.special_tokens_map = {role: token for role, token in special if role}
        self.all_special_tokens = list(dict.fromkeys(token for _, token in special))
        self.bos_token = self.special_tokens_map.get("bos_token")
        self.eos_token = self.special_tokens_map.get("eos_token")
        self.pad_token = self.special_tokens_map.get("pad_token")
        self.unk_token = self.special_tokens_map.get("unk_token")

    def __len__(self) -> int:
        return self._text.size()

    @property
    def vocab_size(self) -> int:
        """With the added tokens."""
        return len(self)

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        return {name: token for token in range(len(self)) if (name := self._text.token_name(token))}

    def get_vocab(self) -> dict[str, int]:
        return dict(self._ids)

    @property
    def bos_token_id(self) -> int | None:
        return self._ids.get(self.bos_token or "")

    @property
    def eos_token_id(self) -> int | None:
        return self._ids.get(self.eos_token or "")

    @property
    def pad_token_id(self) -> int | None:
        return self._ids.get(self.pad_token or "")

    @property
    def unk_token_id(self) -> int | None:
        return self._ids.get(self.unk_token or "")

    @property
    def all_special_ids(self) -> list[int]:
        return [self._ids[token] for token in self.all_special_tokens]

    def encode(
        self,
        text: str,
        add_special_tokens: bool = True,
        *,
        truncation: bool | None = None,
        max_length: int | None = None,
        padding: object = False,
        return_tensors: object = None,
    ) -> list[int]:
        refuse(padding=padding, return_tensors=return_tensors)
        ids = self._text.encode(checked_text("text", text), bool(add_special_tokens))
        if truncation is False or not (truncation or max_length is not None):
            return ids
        if max_length is None or max_length < 1:
            raise ValueError(f"truncation needs a max_length of at least 1, not {max_length}")
        if len(ids) <= max_length:
            return ids
        # The special tokens after the text stay.
        plain = self._text.encode(text, False)
        start = next(i for i in range(len(ids)) if ids[i : i + len(plain)] == plain)
        return ids[:start] + plain[: max(max_length - len(ids) + len(plain), 0)] + ids[start + len(plain) :]

    def __call__(self, text: str | Iterable[str], add_special_tokens: bool = True, **options: Any) -> BatchEncoding:
        """`options` are those of `encode`."""
        if isinstance(text, str):
            ids = self.encode(text, add_special_tokens, **options)
            return BatchEncoding(input_ids=ids, attention_mask=[1] * len(ids))
        rows = [self.encode(one, add_special_tokens, **options) for one in text]
        return BatchEncoding(input_ids=rows, attention_mask=[[1] * len(ids) for ids in rows])

    def tokenize(self, text: str, add_special_tokens: bool = False) -> list[str]:
        return self.convert_ids_to_tokens(self.encode(text, add_special_tokens))

    def decode(
        self,
        token_ids: int | Iterable[int],
        skip_special_tokens: bool = False,
        clean_up_tokenization_spaces: bool | None = None,
    ) -> str:
        refuse(clean_up_tokenization_spaces=clean_up_tokenization_spaces)
        ids = token_ids if isinstance(token_ids, Iterable) else [token_ids]
        return self._text.decode(checked_ids("token_ids", ids), bool(skip_special_tokens))

    def batch_decode(
        self, sequences: Iterable[int | Iterable[int]], skip_special_tokens: bool = False, **options: Any
    ) -> list[str]:
        return [self.decode(ids, skip_special_tokens, **options) for ids in sequences]

    @overload
    def convert_ids_to_tokens(self, ids: int, skip_special_tokens: bool = False) -> str: ...
    @overload
    def convert_ids_to_tokens(self, ids: Iterable[int], skip_special_tokens: bool = False) -> list[str]: ...
    def convert_ids_to_tokens(self, ids: Any, skip_special_tokens: bool = False) -> str | list[str]:
        if isinstance(ids, numbers.Integral):
            return self.convert_ids_to_tokens([int(ids)])[0]
        names = map(self._text.token_name, checked_ids("ids", ids))
        return [name for name in names if not (skip_special_tokens and name in self.all_special_tokens)]

    def convert_tokens_to_ids(self, tokens: str | Iterable[str]) -> Any:
        if isinstance(tokens, str):
            return self._ids.get(tokens, self.unk_token_id)
        return [self.convert_tokens_to_ids(token) for token in tokens]

    def convert_tokens_to_string(self, tokens: Iterable[str]) -> str:
        return self.decode(self.convert_tokens_to_ids(tokens))

    def apply_chat_template(
        self,
        conversation: Sequence[Mapping[str, Any]] | Sequence[Sequence[Mapping[str, Any]]],
        tools: Sequence[Mapping[str, Any]] | None = None,
        documents: Sequence[Mapping[str, str]] | None = None,
        chat_template: str | None = None,
        add_generation_prompt: bool = False,
        continue_final_message: bool = False,
        tokenize: bool = True,
        return_dict: bool = False,
        **variables: Any,
    ) -> Any:
        """Text or ids, and a list of them for a list of conversations."""
        refuse(return_assistant_tokens_mask=variables.pop("return_assistant_tokens_mask", None))
        names = ("truncation", "max_length", "padding", "return_tensors")
        encoding = {name: variables.pop(name) for name in names if name in variables}
        shared = {
            "tools": tools,
            "documents": documents,
            "chat_template": chat_template,
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": continue_final_message,
            "variables": variables,
        }

        def render(messages: object) -> str:
            return self._text.apply_template(to_json({"messages": messages, **shared}))

        text = list(map(render, conversation)) if is_batch(conversation) else render(conversation)
        if not tokenize:
            return text
        encoded = self(text, add_special_tokens=False, **encoding)
        return encoded if return_dict else encoded.input_ids


def is_batch(messages: object) -> bool:
    """Whether it is a list of conversations, rather than one."""
    return isinstance(messages, list | tuple) and bool(messages) and isinstance(messages[0], list | tuple)
