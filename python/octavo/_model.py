"""What LLM and AsyncLLM share: a loaded model, and the way from their arguments to a running request."""

import dataclasses
import functools
import re
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple

from octavo import _native
from octavo._adapters import Adapters
from octavo._images import detach_images, read_multi_modal_data
from octavo._values import checked_ids, checked_text, refuse, to_json
from octavo.sampling_params import GuidedDecodingParams, RequestOutputKind, SamplingParams, StructuredOutputsParams
from octavo.tokenizer import Tokenizer

_PROMPT_KEYS = ("prompt", "prompt_token_ids", "cache_salt", "multi_modal_data", "mm_processor_kwargs")


class Prompt(NamedTuple):
    text: str | None
    token_ids: list[int]
    images: _native.ImageRuns | None = None
    cache_salt: str | None = None


class Encoding(NamedTuple):
    """vLLM's tokenization_kwargs."""

    add_special_tokens: bool | None = None
    truncate_prompt_tokens: int | None = None
    truncation_side: str = "left"

    @classmethod
    def read(cls, given: Mapping[str, Any] | None) -> "Encoding":
        for name in given or {}:
            if name not in cls._fields:
                raise ValueError(f"tokenization_kwargs may have {', '.join(cls._fields)}, but not {name}")
        encoding = cls(**given or {})
        if encoding.truncation_side not in ("left", "right"):
            raise ValueError(f"truncation_side must be 'left' or 'right', not {encoding.truncation_side!r}")
        return encoding


def _load(options: str) -> _native.Model:
    """Loads on another thread, so that Ctrl-C need not wait for a download. The model is then dropped."""
    loaded: Future[_native.Model] = Future()

    def load() -> None:
        try:
            loaded.set_result(_native.load(options))
        except (TypeError, ValueError) as error:
            # The table of options spells their names as flags.
            message = re.sub(r"(?<!\S)--([a-z][a-z-]*)", lambda flag: flag[1].replace("-", "_"), str(error))
            loaded.set_exception(type(error)(message))
        except Exception as error:
            loaded.set_exception(error)

    thread = threading.Thread(target=load, name="octavo-load", daemon=True)
    thread.start()
    thread.join()
    return loaded.result()


def _constraint(params: SamplingParams) -> dict[str, Any] | None:
    if params.structured_outputs is not None and params.guided_decoding is not None:
        raise ValueError("give structured_outputs or guided_decoding, not both")
    given = params.structured_outputs or params.guided_decoding
    if given is None:
        return None
    if not isinstance(given, StructuredOutputsParams):
        raise TypeError(f"structured_outputs must be a StructuredOutputsParams, not {given!r:.80}")
    if isinstance(given, GuidedDecodingParams) and given.backend not in (None, "auto", "xgrammar"):
        raise ValueError(f"Octavo does not support the backend {given.backend!r}")
    fields = {field.name: getattr(given, field.name) for field in dataclasses.fields(StructuredOutputsParams)}
    if hasattr(given.json, "model_json_schema"):  # A pydantic class.
        fields["json"] = given.json.model_json_schema()  # type: ignore[union-attr]
    return fields


def _biases(logit_bias: object) -> dict[int, Any]:
    if not isinstance(logit_bias, Mapping):
        raise TypeError(f"logit_bias must be a dict of token ids, not {logit_bias!r:.80}")
    # JSON has no infinity, and the engine goes no further than 100 anyway.
    biases = (max(min(bias, 100.0), -100.0) if isinstance(bias, float) else bias for bias in logit_bias.values())
    return dict(zip(checked_ids("logit_bias", logit_bias), biases, strict=True))


def _request_fields(params: SamplingParams) -> dict[str, Any]:
    """As in a request to the server, whose code checks them."""
    fields = {field.name: getattr(params, field.name) for field in dataclasses.fields(SamplingParams)}
    unsupported = ("extra_args", "flat_logprobs", "logits_processors", "skip_reading_prefix_cache")
    refuse(**{name: fields.pop(name) for name in unsupported})
    if not isinstance(params.output_kind, RequestOutputKind):
        raise TypeError(f"output_kind must be a RequestOutputKind, not {params.output_kind!r}")
    if params.stop and not params.detokenize:
        raise ValueError("stop strings need detokenize=True")
    for name in ("detokenize", "guided_decoding", "output_kind", "skip_clone", "truncate_prompt_tokens"):
        del fields[name]
    if params.best_of == params.n:
        del fields["best_of"]
    if params.logit_bias is not None:
        fields["logit_bias"] = _biases(params.logit_bias)
    return fields | {"structured_outputs": _constraint(params)}


class Model:
    def __init__(self, options: dict[str, Any]) -> None:
        if type(options.get("dtype")).__module__ == "torch":
            options = options | {"dtype": str(options["dtype"]).removeprefix("torch.")}
        if options.get("hf_token") is True:  # The one that is stored, as by default.
            options = options | {"hf_token": None}
        self.native = _load(to_json(options))
        self.text = self.native.text() if self.native.has_text() else None
        self.adapters = Adapters(self.native)

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.native.text())

    def default_sampling_params(self) -> SamplingParams:
        return SamplingParams(**self.native.sampling_defaults())

    def pause(self, mode: str, wait_for_inflight_requests: bool, clear_cache: bool) -> None:
        self.native.pause("wait" if wait_for_inflight_requests else mode)
        if clear_cache:
            self.native.reset_prefix_cache()

    def read_prompt(self, prompt: object, encoding: Encoding, processor_kwargs: object = None) -> Prompt:
        """The prompt's own mm_processor_kwargs take the place of `processor_kwargs`."""
        if isinstance(prompt, str):
            prompt = {"prompt": prompt}
        elif isinstance(prompt, list | tuple) or hasattr(prompt, "tolist"):
            prompt = {"prompt_token_ids": prompt}
        if not isinstance(prompt, Mapping):
            raise TypeError(f"a prompt must be a string, token ids, a TextPrompt or a TokensPrompt, not {prompt!r:.80}")
        refuse(**{str(key): True for key, value in prompt.items() if key not in _PROMPT_KEYS and value is not None})
        text, salt = prompt.get("prompt"), prompt.get("cache_salt")
        salt = None if salt is None else checked_text("cache_salt", salt)
        given: str | list[int]
        if "prompt_token_ids" in prompt:
            given = checked_ids("prompt_token_ids", prompt["prompt_token_ids"])
        else:
            given = checked_text("prompt", text)
        add_special_tokens = encoding.add_special_tokens in (None, True)
        if images := read_multi_modal_data(prompt.get("multi_modal_data")):
            fields = {
                "prompt": given,
                "add_special_tokens": add_special_tokens,
                "mm_processor_kwargs": prompt.get("mm_processor_kwargs") or processor_kwargs,
            }
            return Prompt(text, *self.native.read_prompt(to_json(fields), images), salt)
        ids = (self.text or self.native.text()).encode(given, add_special_tokens) if isinstance(given, str) else given
        return Prompt(text, ids, None, salt)

    def read_conversation(self, messages: object, fields: Mapping[str, Any]) -> Prompt:
        messages, images = detach_images(messages)
        return Prompt(*self.native.render_chat(to_json({"messages": messages, **fields}), images))

    def truncate(self, prompt: Prompt, params: SamplingParams, encoding: Encoding) -> Prompt:
        limit = encoding.truncate_prompt_tokens
        if limit is None and (limit := params.truncate_prompt_tokens) is None:
            return prompt
        context = self.native.max_model_len()
        if limit == -1:
            limit = max(context - (params.max_tokens or 1), 1)
        if not isinstance(limit, int) or not 1 <= limit <= context:
            raise ValueError(f"truncate_prompt_tokens must be -1, or from 1 to {context}, not {limit!r}")
        ids = prompt.token_ids
        if prompt.images and len(ids) > limit:
            raise ValueError(f"truncate_prompt_tokens is {limit}, but a prompt with images cannot be cut")
        return prompt._replace(token_ids=ids[-limit:] if encoding.truncation_side == "left" else ids[:limit])

    def read_request(self, params: object, priority: int, cache_salt: str | None) -> _native.Request:
        if not isinstance(params, SamplingParams):
            raise TypeError(f"sampling_params must be a SamplingParams, not {params!r:.80}")
        fields = _request_fields(params) | {"priority": priority, "cache_salt": cache_salt}
        if params.max_tokens is None:
            fields["max_tokens"] = self.native.max_model_len()
        return self.native.read_request(to_json(fields))
