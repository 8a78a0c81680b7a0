"""A request's choice of adapter."""

import os
from dataclasses import dataclass


@dataclass(unsafe_hash=True)
class LoRARequest:
    """`lora_path` is a folder as PEFT saves it, or a Hub id.

    It is read once for each name, id and path. To have its files read again, give a new id, or `load_inplace`.
    """

    lora_name: str
    lora_int_id: int
    lora_path: str | os.PathLike[str] = ""
    base_model_name: str | None = None
    load_inplace: bool = False

    def __post_init__(self) -> None:
        if not self.lora_path:
            raise ValueError("lora_path must name a folder, or an adapter on the Hub")

    @property
    def name(self) -> str:
        return self.lora_name

    @property
    def adapter_id(self) -> int:
        return self.lora_int_id

    @property
    def path(self) -> str:
        return os.fspath(self.lora_path)
