"""What a request returns. Fields for features that Octavo lacks are always None."""

from dataclasses import dataclass
from typing import TypeAlias

from octavo.lora.request import LoRARequest


@dataclass(slots=True)
class Logprob:
    logprob: float
    rank: int | None = None
    decoded_token: str | None = None


# For each position, the token there and then the likeliest ones, by id.
SampleLogprobs: TypeAlias = list[dict[int, Logprob]]
PromptLogprobs: TypeAlias = list[dict[int, Logprob] | None]


@dataclass
class CompletionOutput:
    index: int
    text: str
    token_ids: list[int]
    cumulative_logprob: float | None
    logprobs: SampleLogprobs | None
    routed_experts: None = None
    finish_reason: str | None = None  # "stop", "length" or "abort".
    stop_reason: int | str | None = None  # The request's stop token or string that matched.
    lora_request: LoRARequest | None = None
    sampling_mask: None = None

    def finished(self) -> bool:
        return self.finish_reason is not None


@dataclass
class RequestOutput:
    request_id: str
    prompt: str | None
    prompt_token_ids: list[int]
    prompt_logprobs: PromptLogprobs | None
    outputs: list[CompletionOutput]
    finished: bool
    metrics: None = None
    lora_request: LoRARequest | None = None
    encoder_prompt: None = None
    encoder_prompt_token_ids: None = None
    num_cached_tokens: int | None = None
    num_cache_creation_tokens: None = None
    kv_transfer_params: None = None
    ec_transfer_params: None = None
