"""How to draw a request's tokens, and when to stop. Values are checked when a request is made."""

import copy
import enum
from dataclasses import dataclass
from typing import Any


class RequestOutputKind(enum.Enum):
    """What each output of a stream holds."""

    CUMULATIVE = 0
    DELTA = 1
    FINAL_ONLY = 2


@dataclass
class StructuredOutputsParams:
    """One constraint, and its options."""

    json: str | dict[str, Any] | None = None
    regex: str | None = None
    choice: list[str] | None = None
    grammar: str | None = None
    json_object: bool | None = None
    disable_any_whitespace: bool = False
    disable_additional_properties: bool = False
    whitespace_pattern: str | None = None
    structural_tag: str | None = None


@dataclass
class GuidedDecodingParams(StructuredOutputsParams):
    """The older name. There is only one back end, and it never falls back."""

    backend: str | None = None
    disable_fallback: bool = False


@dataclass(kw_only=True)
class SamplingParams:
    n: int = 1
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    seed: int | None = None
    stop: str | list[str] | None = None
    stop_token_ids: list[int] | None = None
    ignore_eos: bool = False
    max_tokens: int | None = 16  # None for the rest of the context.
    min_tokens: int = 0
    logprobs: int | None = None
    prompt_logprobs: int | None = None
    detokenize: bool = True
    skip_special_tokens: bool = True
    include_stop_str_in_output: bool = False
    truncate_prompt_tokens: int | None = None
    output_kind: RequestOutputKind = RequestOutputKind.CUMULATIVE
    structured_outputs: StructuredOutputsParams | None = None
    guided_decoding: GuidedDecodingParams | None = None
    logit_bias: dict[int, float] | None = None
    allowed_token_ids: list[int] | None = None
    bad_words: list[str] | None = None
    skip_clone: bool = False  # Needless: a request never changes its params.

    # vLLM's fields that may only have their defaults.
    best_of: int | None = None
    extra_args: dict[str, Any] | None = None
    flat_logprobs: bool = False
    logits_processors: list[Any] | None = None
    logprob_token_ids: list[int] | None = None
    repetition_detection: Any = None
    routed_experts_prompt_start: int = 0
    skip_reading_prefix_cache: bool | None = None
    spaces_between_special_tokens: bool = True
    stream_interval: int | None = None
    thinking_token_budget: int | None = None

    @classmethod
    def from_optional(cls, **fields: Any) -> "SamplingParams":
        """None gives a field its default, but for max_tokens."""
        return cls(**{name: value for name, value in fields.items() if value is not None or name == "max_tokens"})

    def clone(self) -> "SamplingParams":
        return copy.deepcopy(self)
