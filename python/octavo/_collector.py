"""Gathers the news of a running request into vLLM's outputs."""

import dataclasses

from octavo import _native
from octavo._model import Prompt
from octavo.lora.request import LoRARequest
from octavo.outputs import CompletionOutput, Logprob, PromptLogprobs, RequestOutput
from octavo.sampling_params import SamplingParams


class Collector:
    """`output` holds all that has come since the start, or since the last `take_delta`."""

    def __init__(
        self,
        request_id: str,
        prompt: Prompt,
        params: SamplingParams,
        text: _native.Text | None,
        lora: LoRARequest | None,
    ) -> None:
        self._text = text if params.detokenize else None
        self._scores_prompt = params.prompt_logprobs is not None
        scored = params.logprobs is not None
        choices = [
            CompletionOutput(index, "", [], 0.0 if scored else None, [] if scored else None, lora_request=lora)
            for index in range(int(params.n or 1))
        ]
        self.output = RequestOutput(
            request_id, prompt.text, prompt.token_ids, None, choices, finished=False, lora_request=lora
        )
        self._changed: set[int] = set()

    def poll(self, handle: _native.Handle) -> bool:
        """Returns whether any choice had news."""
        prompt_news, choice_news, self.output.finished = handle.poll()
        if prompt_news is not None:
            self.output.num_cached_tokens, scores = prompt_news
            if self._scores_prompt:
                logprobs: PromptLogprobs = [None, *map(self._logprobs, scores)]
                self.output.prompt_logprobs = logprobs
        for index, text, tokens, scores, finish_reason, stop_reason in choice_news:
            choice = self.output.outputs[index]
            choice.token_ids += tokens
            choice.finish_reason, choice.stop_reason = finish_reason, stop_reason
            if self._text is not None:
                choice.text += text
            if choice.logprobs is not None and choice.cumulative_logprob is not None:
                # One at a time, so that the sum does not depend on how the tokens arrived.
                for score in scores:
                    choice.logprobs.append(self._logprobs(score))
                    choice.cumulative_logprob += score[1]
            self._changed.add(index)
        return bool(choice_news)

    def abort(self) -> None:
        self.output.finished = True
        for choice in self.output.outputs:
            if not choice.finished():
                choice.finish_reason = "abort"
                self._changed.add(choice.index)

    def snapshot(self) -> RequestOutput:
        """A copy that later news leaves alone."""
        return dataclasses.replace(self.output, outputs=list(map(_copy, self.output.outputs)))

    def take_delta(self) -> RequestOutput:
        """Only the choices that had news."""
        changed = [self.output.outputs[index] for index in sorted(self._changed)]
        delta = dataclasses.replace(self.output, outputs=list(map(_copy, changed)))
        for choice in changed:
            choice.text, choice.token_ids = "", []
            choice.logprobs = None if choice.logprobs is None else []
        self.output.prompt_logprobs = None
        self._changed.clear()
        return delta

    def _logprobs(self, score: "_native.Score") -> dict[int, Logprob]:
        token, logprob, rank, top = score
        entries = {token: Logprob(logprob, rank, self._spell(token))}
        for place, (other, value) in enumerate(top, start=1):
            entries.setdefault(other, Logprob(value, place, self._spell(other)))
        return entries

    def _spell(self, token: int) -> str | None:
        return None if self._text is None else self._text.token_bytes(token).decode(errors="replace")


def _copy(choice: CompletionOutput) -> CompletionOutput:
    logprobs = None if choice.logprobs is None else choice.logprobs.copy()
    return dataclasses.replace(choice, token_ids=choice.token_ids.copy(), logprobs=logprobs)
