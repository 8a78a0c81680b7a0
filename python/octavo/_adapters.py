"""The adapters that a model has read."""

import threading
from collections.abc import Sequence

from octavo import _native
from octavo._values import checked_text
from octavo.lora.request import LoRARequest

# A trainer makes a new one at every step, and nothing says when an old one is done with.
_MOST_KEPT = 64


class Adapters:
    """Any thread may use it."""

    def __init__(self, model: _native.Model) -> None:
        self._model = model
        self._lock = threading.Lock()
        self._kept: dict[tuple[str, int, str], _native.Adapter] = {}  # The one that was used last is last.

    def for_requests(self, requests: Sequence[object]) -> list[_native.Adapter | None]:
        """Each is a LoRARequest or None. One that is there many times is read only once."""
        found: dict[object, _native.Adapter | None] = {None: None}
        for request in requests:
            if request is not None and not isinstance(request, LoRARequest):
                raise TypeError(f"lora_request must be a LoRARequest, not {request!r:.80}")
            if request is not None and request not in found:
                found[request] = self._find(request)
        return [found[request] for request in requests]

    def _find(self, request: LoRARequest) -> _native.Adapter:
        name, path = checked_text("lora_name", request.name), checked_text("lora_path", request.path)
        key = (name, request.adapter_id, path)
        # Reading under the lock spares requests that arrive together a copy each.
        with self._lock:
            if request.load_inplace or key not in self._kept:
                self._kept[key] = self._model.read_adapter(name, path)
            adapter = self._kept[key] = self._kept.pop(key)
            if len(self._kept) > _MOST_KEPT:
                del self._kept[next(iter(self._kept))]
        return adapter
