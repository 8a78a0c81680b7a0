"""Streams for asyncio."""

import asyncio
import itertools
import os
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from typing import Any

from octavo import _native
from octavo._collector import Collector
from octavo._model import Encoding, Model
from octavo._values import refuse
from octavo.engine.arg_utils import EngineArgs
from octavo.inputs import PromptType
from octavo.lora.request import LoRARequest
from octavo.outputs import RequestOutput
from octavo.sampling_params import RequestOutputKind, SamplingParams
from octavo.tokenizer import Tokenizer


class _Stream:
    def __init__(self) -> None:
        self.news = asyncio.Event()
        self._handle: _native.Handle | None = None
        self.aborted = False

    def attach(self, handle: _native.Handle) -> None:
        """On another thread, perhaps after the abort."""
        self._handle = handle
        if self.aborted:
            handle.close()

    def abort(self) -> None:
        self.aborted = True
        if self._handle is not None:
            self._handle.close()
        self.news.set()


class _Listener:
    """Wakes the streams that have news. It watches the bell only while there are streams."""

    def __init__(self) -> None:
        self.bell = _native.Bell()
        self._streams: dict[int, _Stream] = {}
        self._callers = itertools.count()
        self._loop: asyncio.AbstractEventLoop | None = None

    def add(self, stream: _Stream) -> int:
        loop = asyncio.get_running_loop()
        if loop is not self._loop:
            if self._loop is not None and not self._loop.is_closed():
                raise RuntimeError("an AsyncLLM can serve only one event loop at a time")
            loop.add_reader(self.bell.fileno(), self._answer)
            self._loop = loop
        caller = next(self._callers)
        self._streams[caller] = stream
        return caller

    def remove(self, caller: int) -> None:
        del self._streams[caller]
        if not self._streams and self._loop is not None:
            self._loop.remove_reader(self.bell.fileno())
            self._loop = None

    def _answer(self) -> None:
        for caller in self.bell.answer():
            if stream := self._streams.get(caller):
                stream.news.set()


class AsyncLLM:
    """A model whose requests are async generators. It takes the keywords of `LLM`."""

    def __init__(self, model: str | os.PathLike[str], **options: Any) -> None:
        self._loaded: Model | None = Model({"model": model, **options})
        self._listener = _Listener()
        self._streams: dict[str, _Stream] = {}

    @classmethod
    def from_engine_args(cls, engine_args: EngineArgs) -> "AsyncLLM":
        return cls(**vars(engine_args))

    async def generate(
        self,
        prompt: PromptType,
        sampling_params: SamplingParams,
        request_id: str,
        lora_request: LoRARequest | None = None,
        *,
        tokenization_kwargs: Mapping[str, Any] | None = None,
        trace_headers: None = None,
        priority: int = 0,
    ) -> AsyncGenerator[RequestOutput, None]:
        """Yields as `output_kind` says; a slow reader gets fewer, larger outputs. Closing or cancelling it aborts."""
        refuse(trace_headers=trace_headers)
        if request_id in self._streams:
            raise ValueError(f"a request with the id {request_id!r} is already running")
        stream = _Stream()
        caller = self._listener.add(stream)
        self._streams[request_id] = stream

        def start(model: Model) -> tuple[_native.Handle, Collector]:
            encoding = Encoding.read(tokenization_kwargs)
            read = model.read_prompt(prompt, encoding)
            request = model.read_request(sampling_params, priority, read.cache_salt)
            read = model.truncate(read, sampling_params, encoding)
            [adapter] = model.adapters.for_requests([lora_request])
            handle = model.native.start(request, read.token_ids, read.images, adapter, self._listener.bell, caller)
            stream.attach(handle)
            return handle, Collector(request_id, read, sampling_params, model.text, lora_request)

        try:
            # A long prompt, an image, or a new grammar or adapter would hold up the other streams.
            handle, collector = await asyncio.to_thread(start, self._model)
            kind = sampling_params.output_kind
            while True:
                await stream.news.wait()
                stream.news.clear()
                if stream.aborted:
                    collector.abort()
                elif not collector.poll(handle):
                    continue
                if collector.output.finished:
                    break
                if kind is not RequestOutputKind.FINAL_ONLY:
                    yield collector.take_delta() if kind is RequestOutputKind.DELTA else collector.snapshot()
        finally:
            stream.abort()
            del self._streams[request_id]
            self._listener.remove(caller)
        # After the clean-up, as a reader often stops at the last output without closing the generator.
        yield collector.take_delta() if kind is RequestOutputKind.DELTA else collector.output

    async def abort(self, request_id: str | Iterable[str]) -> None:
        """Each stream ends with the finish_reason "abort". Unknown ids are overlooked, as they may have just ended."""
        for one in [request_id] if isinstance(request_id, str) else request_id:
            if stream := self._streams.get(one):
                stream.abort()

    def get_tokenizer(self) -> Tokenizer:
        return self._model.tokenizer

    @property
    def tokenizer(self) -> Tokenizer:
        return self._model.tokenizer

    async def reset_prefix_cache(self) -> bool:
        self._model.native.reset_prefix_cache()
        return True

    # These are as in LLM.

    async def pause_generation(
        self, *, mode: str = "abort", wait_for_inflight_requests: bool = False, clear_cache: bool = True
    ) -> None:
        await asyncio.to_thread(self._model.pause, mode, wait_for_inflight_requests, clear_cache)

    async def resume_generation(self) -> None:
        await asyncio.to_thread(self._model.native.resume)

    async def is_paused(self) -> bool:
        return self._model.native.is_paused()

    async def sleep(self, level: int = 1, mode: str = "abort") -> None:
        await asyncio.to_thread(self._model.native.sleep, level, mode)

    async def wake_up(self, tags: Sequence[str] | None = None) -> None:
        await asyncio.to_thread(self._model.native.wake_up, tags or [])

    async def is_sleeping(self) -> bool:
        return self._model.native.is_sleeping()

    async def reload_weights(self, path: str | os.PathLike[str] | None = None) -> None:
        await asyncio.to_thread(self._model.native.reload_weights, os.fspath(path or ""))

    def shutdown(self) -> None:
        """Aborts every request, and frees the device."""
        for stream in self._streams.values():
            stream.abort()
        self._loaded = None

    @property
    def _model(self) -> Model:
        if self._loaded is None:
            raise RuntimeError("the engine has been shut down")
        return self._loaded


AsyncLLMEngine = AsyncLLM
