"""Octavo's Python API, which has vLLM's names."""

from octavo import _native
from octavo.engine.arg_utils import AsyncEngineArgs, EngineArgs
from octavo.engine.async_llm_engine import AsyncLLM, AsyncLLMEngine
from octavo.entrypoints.llm import LLM
from octavo.inputs import PromptType, TextPrompt, TokensPrompt
from octavo.outputs import CompletionOutput, RequestOutput
from octavo.sampling_params import SamplingParams

__version__ = _native.version

__all__ = [
    "LLM",
    "AsyncEngineArgs",
    "AsyncLLM",
    "AsyncLLMEngine",
    "CompletionOutput",
    "EngineArgs",
    "PromptType",
    "RequestOutput",
    "SamplingParams",
    "TextPrompt",
    "TokensPrompt",
    "__version__",
]
