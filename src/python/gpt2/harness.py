"""An adapter for lm-evaluation-harness.

lm_eval.simple_evaluate(model=gpt2.harness.HarnessModel("openai-community/gpt2"), tasks=["piqa"])
"""

from __future__ import annotations

import random
from collections.abc import Iterator
from typing import Any

from lm_eval.api.model import TemplateLM
from lm_eval.api.registry import register_model
from lm_eval.models.utils import normalize_gen_kwargs, postprocess_generated_text
from lm_eval.utils import get_rolling_token_windows, make_disjoint_window

from .model import Model, load

_REQUESTS_PER_CALL = 512  # Results reach the harness's cache after each call, so an interrupted run keeps them.
_TRANSFORMERS_NAMES = {"num_beams": "beams", "min_new_tokens": "min_tokens", "no_repeat_ngram_size": "no_repeat_ngram"}


def _split_batches(indices: list[int]) -> Iterator[list[int]]:
    for start in range(0, len(indices), _REQUESTS_PER_CALL):
        yield indices[start : start + _REQUESTS_PER_CALL]


def _convert_generation_kwargs(generation_kwargs: dict[str, Any]) -> dict[str, Any]:
    """Converts transformers' keywords to those of Model.generate, plus `until`, `max_gen_toks` and `max_length`."""
    kwargs = {name: value for name, value in generation_kwargs.items() if value is not None}
    if kwargs.get("do_sample"):
        kwargs.setdefault("temperature", 1.0)
    options = {_TRANSFORMERS_NAMES.get(name, name): value for name, value in normalize_gen_kwargs(kwargs).items()}
    is_sampling = options.pop("do_sample") and options["temperature"] > 0
    if not is_sampling:  # transformers ignores these without do_sample, and tasks rely on that.
        for name in ("top_k", "top_p", "min_p", "seed"):
            options.pop(name, None)
        options["temperature"] = 0.0
    if options.get("beams", 1) == 1:
        options.pop("length_penalty", None)
    elif is_sampling:
        raise ValueError("num_beams > 1 cannot be combined with do_sample=True")
    return options


@register_model("gpt2-cpu")  # type: ignore[untyped-decorator,unused-ignore]
class HarnessModel(TemplateLM):  # type: ignore[misc,unused-ignore]
    """Implements the harness's three request types, with the tokenization and truncation of its HFLM class.

    `max_length`, `add_bos_token` and `prefix_token_id` are as in HFLM. `dtype` must be "auto" or float32. The batch
    size, `device` and `trust_remote_code` cannot affect a result. Other keywords are passed to `gpt2.load`.
    """

    def __init__(
        self,
        pretrained: Model | str | None = None,
        *,
        max_length: int | None = None,
        add_bos_token: bool | None = None,
        prefix_token_id: int | None = None,
        dtype: object = "auto",
        batch_size: int | str | None = None,
        max_batch_size: int | None = None,
        device: str | None = None,
        trust_remote_code: bool | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        if str(dtype or "auto").removeprefix("torch.") not in ("auto", "float32", "float"):
            raise ValueError(f"dtype must be 'auto' or 'float32', got {dtype!r}; for quantization, pass precision=")
        if isinstance(pretrained, Model) and options:
            raise ValueError(f"{', '.join(options)} cannot be applied to a loaded model; pass it to gpt2.load")
        self.model = pretrained if isinstance(pretrained, Model) else load(pretrained, **options)
        context_length: int = self.model.config.context
        self.max_length = context_length if max_length is None else max_length
        if not 0 < self.max_length <= context_length:
            raise ValueError(f"max_length must be in [1, {context_length}], got {max_length}")
        self._bos_token_id = int(self.model.tokenize("", bos=True).ids[0])
        self._prefix_token_id = self._bos_token_id if prefix_token_id is None else prefix_token_id
        self._tokenizer_adds_bos = bool(self.model.tokenize("a", raw=True).ids[0] == self._bos_token_id)
        self.add_bos_token = self._tokenizer_adds_bos if add_bos_token is None else add_bos_token

    @property
    def eot_token_id(self) -> int:
        return int(self.model.config.end_tokens[0])

    @property
    def prefix_token_id(self) -> int:
        return self._prefix_token_id

    def tok_encode(self, string: str, add_special_tokens: bool | None = None, **_: Any) -> list[int]:
        ids: list[int] = self.model.tokenize(string, raw=True).ids.tolist()[int(self._tokenizer_adds_bos) :]
        if add_special_tokens is None:
            add_special_tokens = self.add_bos_token and ids[:1] != [self._bos_token_id]
        return [self._bos_token_id, *ids] if add_special_tokens else ids

    def _encode_pair(self, context: str, continuation: str) -> tuple[list[int], list[int]]:
        """As in HFLM, but also defined where HFLM fails because either list of token ids is empty."""
        context_ids, continuation_ids = super()._encode_pair(context, continuation)
        if not continuation_ids:  # BPE merged the continuation into the last context token: " the" + "m".
            trailing_whitespace = context[len(context.rstrip()) :]
            continuation_ids = self.tok_encode(trailing_whitespace + continuation, add_special_tokens=False)
        return context_ids or [self.prefix_token_id], continuation_ids

    def _loglikelihood_tokens(self, requests: list[Any], **_: Any) -> list[tuple[float, bool]]:
        sequences, context_lengths = [], []
        for key, context, continuation in requests:
            if not 0 < len(continuation) <= self.max_length:
                raise ValueError(
                    f"a continuation must have 1 to max_length ({self.max_length}) tokens, got {len(continuation)}"
                    f" in request {key!r:.200}"
                )
            # The last token is only predicted, so a sequence may have max_length + 1 tokens.
            sequences.append((context + continuation)[-self.max_length - 1 :])
            context_lengths.append(len(sequences[-1]) - len(continuation))
        responses = {}
        # Sorting makes sequences with a common prefix adjacent, for the prefix cache.
        for batch in _split_batches(sorted(range(len(requests)), key=sequences.__getitem__)):
            results = self.model.score(
                [sequences[index] for index in batch],
                context_tokens=[context_lengths[index] for index in batch],
                window=self.max_length + 1,
            )
            for index, result in zip(batch, results, strict=True):
                responses[index] = result.logprob, bool((result.ranks[context_lengths[index] :] == 1).all())
                if (key := requests[index][0]) is not None:
                    self.cache_hook.add_partial("loglikelihood", key, responses[index])
        return [responses[index] for index in range(len(requests))]

    def loglikelihood_rolling(self, requests: list[Any], disable_tqdm: bool = False) -> list[float]:
        totals = []
        for request in requests:
            ids = self.tok_encode(request.args[0])
            windows = get_rolling_token_windows(ids, self.prefix_token_id, self.max_length, 1)
            responses = self._loglikelihood_tokens([(None, *make_disjoint_window(window)) for window in windows])
            totals.append(sum(logprob for logprob, _ in responses))
            self.cache_hook.add_partial("loglikelihood_rolling", request.args, totals[-1])
        return totals

    def _prepare_generation(self, context: str, generation_kwargs: dict[str, Any]) -> tuple[list[int], dict[str, Any]]:
        """Returns the left-truncated prompt, and the keywords for Model.generate plus `until`."""
        options = _convert_generation_kwargs(generation_kwargs)
        max_tokens = options.pop("max_gen_toks")
        if max_tokens >= self.max_length:
            raise ValueError(f"max_gen_toks ({max_tokens}) must be less than max_length ({self.max_length})")
        prompt = self.tok_encode(context)[max_tokens - self.max_length :] or [self.prefix_token_id]
        if (total_length := options.pop("max_length", None)) is not None:  # It counts the prompt, as in transformers.
            if not len(prompt) < total_length <= self.max_length:
                raise ValueError(f"max_length must be in [{len(prompt) + 1}, {self.max_length}], got {total_length}")
            max_tokens = total_length - len(prompt)
        return prompt, {**options, "max_tokens": max_tokens}

    def generate_until(self, requests: list[Any], disable_tqdm: bool = False) -> list[str]:
        prepared = [self._prepare_generation(*request.args) for request in requests]
        groups: dict[str, list[int]] = {}
        for index, (_, options) in enumerate(prepared):
            groups.setdefault(repr(options), []).append(index)
        texts = [""] * len(requests)
        for batch in (batch for indices in groups.values() for batch in _split_batches(indices)):
            options = dict(prepared[batch[0]][1])
            until = [stop for stop in options.pop("until") if stop]
            if until and options.get("beams", 1) == 1:  # Beam search has no stop strings; its text is cut afterward.
                options["stop"] = until
            if options["temperature"] > 0:
                options.setdefault("seed", random.getrandbits(32))  # The harness seeds the random module.
            results = self.model.generate([prepared[index][0] for index in batch], samples=1, **options)
            for index, result in zip(batch, results, strict=True):
                texts[index] = postprocess_generated_text(result.text, until, None)
                self.cache_hook.add_partial("generate_until", requests[index].args, texts[index])
        return texts
