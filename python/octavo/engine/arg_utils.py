"""An engine's options, held until it is made."""

import os
import types
from typing import Any


class EngineArgs(types.SimpleNamespace):
    """The keywords of `LLM`, as attributes. They are checked when the engine is made."""

    def __init__(self, model: str | os.PathLike[str], **options: Any) -> None:
        super().__init__(model=model, **options)


class AsyncEngineArgs(EngineArgs):
    pass
