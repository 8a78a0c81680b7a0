"""Offline inference."""

import contextlib
import itertools
import numbers
import os
import select
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from octavo import _native
from octavo._collector import Collector
from octavo._model import Encoding, Model, Prompt
from octavo._progress import Progress
from octavo._values import refuse
from octavo.engine.arg_utils import EngineArgs
from octavo.inputs import PromptType
from octavo.lora.request import LoRARequest
from octavo.outputs import RequestOutput
from octavo.sampling_params import SamplingParams
from octavo.tokenizer import Tokenizer, is_batch

Conversation: TypeAlias = Sequence[Mapping[str, Any]]
LoRARequests: TypeAlias = LoRARequest | Sequence[LoRARequest | None] | None

# A signal that another thread takes does not end the wait, and Python handles it only afterwards.
_SIGNAL_CHECK_MS = 100


class LLM:
    """A model on a device, which is freed when the LLM is deleted. Several threads may use it at once.

    The keywords are the engine's flags of `octavo serve`, with underscores, and with dicts for JSON.
    """

    def __init__(self, model: str | os.PathLike[str], tokenizer: str | os.PathLike[str] | None = None, **options: Any):
        self._model = Model({"model": model, "tokenizer": tokenizer, **options})
        self._request_ids = itertools.count()

    @classmethod
    def from_engine_args(cls, engine_args: EngineArgs) -> "LLM":
        return cls(**vars(engine_args))

    def get_tokenizer(self) -> Tokenizer:
        return self._model.tokenizer

    def get_default_sampling_params(self) -> SamplingParams:
        """From the model's generation config."""
        return self._model.default_sampling_params()

    def reset_prefix_cache(self) -> bool:
        self._model.native.reset_prefix_cache()
        return True

    def pause_generation(
        self, *, mode: str = "abort", wait_for_inflight_requests: bool = False, clear_cache: bool = True
    ) -> None:
        """The requests of other threads end ("abort"), finish first ("wait") or stand still ("keep")."""
        self._model.pause(mode, wait_for_inflight_requests, clear_cache)

    def resume_generation(self) -> None:
        self._model.native.resume()

    def is_paused(self) -> bool:
        return self._model.native.is_paused()

    def sleep(self, level: int = 1, mode: str = "abort") -> None:
        """Frees the device's memory. At level 1, waking insists on the same weights."""
        self._model.native.sleep(level, mode)

    def wake_up(self, tags: Sequence[str] | None = None) -> None:
        self._model.native.wake_up(tags or [])

    def is_sleeping(self) -> bool:
        return self._model.native.is_sleeping()

    def reload_weights(self, path: str | os.PathLike[str] | None = None) -> None:
        """From a folder, or again from the last one. After a ValueError the old weights serve on."""
        self._model.native.reload_weights(os.fspath(path or ""))

    def generate(
        self,
        prompts: PromptType | Iterable[PromptType] | None = None,
        sampling_params: SamplingParams | Sequence[SamplingParams] | None = None,
        *,
        use_tqdm: bool | Callable[..., Any] = True,
        lora_request: LoRARequests = None,
        priority: Sequence[int] | None = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
        mm_processor_kwargs: Mapping[str, Any] | None = None,
        prompt_token_ids: Sequence[int] | Sequence[Sequence[int]] | None = None,
        prefix_pos: int | Sequence[int | None] | None = None,
    ) -> list[RequestOutput]:
        """Completes the prompts, and returns their outputs in the same order.

        An error or Ctrl-C aborts them all. `prefix_pos` is needless: shared prefixes are found without it.
        """
        if prompt_token_ids is not None:
            rows = _as_list(prompt_token_ids)
            texts = _one_each("prompts", prompts, len(rows))
            given: list[Any] = [
                {"prompt": text, "prompt_token_ids": ids} for text, ids in zip(texts, rows, strict=True)
            ]
        elif prompts is None:
            raise ValueError("generate needs prompts or prompt_token_ids")
        else:
            given = _as_list(prompts)
        encoding = Encoding.read(tokenization_kwargs)
        read = _for_each("prompt", given, lambda prompt: self._model.read_prompt(prompt, encoding, mm_processor_kwargs))
        return self._run(read, sampling_params, lora_request, priority, encoding, use_tqdm)

    def chat(
        self,
        messages: Conversation | Sequence[Conversation],
        sampling_params: SamplingParams | Sequence[SamplingParams] | None = None,
        use_tqdm: bool | Callable[..., Any] = True,
        lora_request: LoRARequests = None,
        chat_template: str | None = None,
        chat_template_content_format: str = "auto",
        add_generation_prompt: bool | None = None,
        continue_final_message: bool = False,
        tools: Sequence[Mapping[str, Any]] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
        mm_processor_kwargs: Mapping[str, Any] | None = None,
    ) -> list[RequestOutput]:
        """Answers a conversation, or a list of them. The prompts are those that the server would make."""
        refuse(chat_template_content_format=chat_template_content_format != "auto")
        encoding = Encoding.read(tokenization_kwargs)
        shared = {
            "chat_template": chat_template,
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": continue_final_message,
            "tools": tools,
            "chat_template_kwargs": chat_template_kwargs,
            "add_special_tokens": encoding.add_special_tokens,
            "mm_processor_kwargs": mm_processor_kwargs,
        }
        conversations = messages if is_batch(messages) else [messages]
        prompts = _for_each("conversation", conversations, lambda one: self._model.read_conversation(one, shared))
        return self._run(prompts, sampling_params, lora_request, None, encoding, use_tqdm)

    def _run(
        self,
        prompts: list[Prompt],
        sampling_params: SamplingParams | Sequence[SamplingParams] | None,
        lora_request: LoRARequests,
        priority: Sequence[int] | None,
        encoding: Encoding,
        use_tqdm: bool | Callable[..., Any],
    ) -> list[RequestOutput]:
        model = self._model
        if sampling_params is None:
            sampling_params = model.default_sampling_params()
        all_params = _one_each("sampling_params", sampling_params, len(prompts))
        priorities = _one_each("priority", priority, len(prompts))
        loras = _one_each("lora_request", lora_request, len(prompts))
        adapters = model.adapters.for_requests(loras)
        bell = _native.Bell()
        requests: dict[tuple[int, int, str | None], _native.Request] = {}
        handles: dict[int, _native.Handle] = {}

        def start(index: int) -> Collector:
            params, salt = all_params[index], prompts[index].cache_salt
            if (key := (id(params), priorities[index], salt)) not in requests:
                requests[key] = model.read_request(params, priorities[index], salt)
            prompt = model.truncate(prompts[index], params, encoding)
            handles[index] = model.native.start(
                requests[key], prompt.token_ids, prompt.images, adapters[index], bell, index
            )
            return Collector(str(next(self._request_ids)), prompt, params, model.text, loras[index])

        try:
            collectors = _for_each("prompt", range(len(prompts)), start)
            with contextlib.closing(Progress(len(prompts), use_tqdm)) as progress:
                _collect(bell, handles, collectors, progress)
        finally:
            # A traceback would keep them running. The last go first, or they would be admitted in place of the first.
            for handle in reversed(handles.values()):
                handle.close()
        return [collector.output for collector in collectors]


def _collect(
    bell: _native.Bell, handles: dict[int, _native.Handle], collectors: list[Collector], progress: Progress
) -> None:
    waiter = select.poll()
    waiter.register(bell, select.POLLIN)
    while handles:
        waiter.poll(_SIGNAL_CHECK_MS)
        for index in bell.answer():
            if index in handles and collectors[index].poll(handles[index]) and collectors[index].output.finished:
                handles.pop(index).close()
                progress.count(collectors[index].output)


def _as_list(prompts: Any) -> list[Any]:
    """One prompt, which may be a list of ids, or any number of them."""
    if isinstance(prompts, str | bytes | Mapping) or not isinstance(prompts, Iterable):
        return [prompts]
    items = prompts.tolist() if hasattr(prompts, "tolist") else list(prompts)
    return [items] if items and isinstance(items[0], numbers.Integral) else items


def _one_each(name: str, values: Any, count: int) -> Sequence[Any]:
    if not isinstance(values, list | tuple):
        return [values] * count
    if len(values) != count:
        raise ValueError(f"{name} has {len(values)} items, for {count} prompts")
    return values


def _for_each(noun: str, items: Sequence[Any], action: Callable[[Any], Any]) -> list[Any]:
    """An error says which of several items is at fault."""
    results: list[Any] = []
    try:
        for item in items:
            results.append(action(item))
    except (TypeError, ValueError) as error:
        if len(items) == 1:
            raise
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{noun} {len(results)}: {error}") from None
    return results
