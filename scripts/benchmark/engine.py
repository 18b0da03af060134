"""The baseline engine interface, and shared loops for engines that expose single forward passes."""

import json
import time
from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float32]
TokenArray = NDArray[np.int64]

TEMPERATURE = 0.8
TOP_K = 50
SOFTMAX_ROWS = 4  # Rows of logits that stay in the L2 cache between the passes of a softmax.


@dataclass(frozen=True)
class EngineOptions:
    """The weights that a baseline loads, and its runtime settings."""

    model: Path
    weights: Path
    precision: str
    setting: str
    threads: int

    def read_config(self) -> dict[str, Any]:
        return dict(json.loads((self.model / "config.json").read_text()))


class Engine(ABC):
    """A loaded baseline engine."""

    version_text = ""

    def __init__(self, options: EngineOptions) -> None:
        self.options = options

    @abstractmethod
    def prefill(self, ids: list[int]) -> None:
        """Prefill `ids` into an empty KV cache and compute the last token's logits."""

    @abstractmethod
    def time_decode(self, prompts: list[list[int]], step_count: int) -> float:
        """Return the seconds for `step_count` greedy decode steps on equal-length prompts, excluding prefill."""

    @abstractmethod
    def generate(self, prompt: list[int], token_count: int, is_sampled: bool) -> list[int]:
        """Return `token_count` new tokens, ignoring EOS."""

    def search_beams(self, prompt: list[int], beam_count: int, token_count: int) -> None:
        raise NotImplementedError

    @abstractmethod
    def compute_logits(self, ids: list[int]) -> FloatArray:
        """Return the logits at every position."""

    @abstractmethod
    def score(self, batch: list[list[int]]) -> float:
        """Return the summed log-probability of all tokens but each sequence's first."""


class StepwiseEngine(Engine):
    """A baseline driven by this module's generation loop. Sampling costs at most 0.1 ms per token."""

    def __init__(self, options: EngineOptions) -> None:
        super().__init__(options)
        self.random = np.random.default_rng(1)
        self.pool = ThreadPoolExecutor(options.threads)

    @abstractmethod
    def reset(self, sequence_count: int, capacity: int) -> None:
        """Clear the KV cache and reserve `capacity` positions per sequence."""

    @abstractmethod
    def forward(self, ids: TokenArray, all_logits: bool = False) -> FloatArray:
        """Append [sequence, token] ids; return [sequence, row, vocabulary] logits, valid until the next call."""

    def prefill(self, ids: list[int]) -> None:
        self.reset(1, len(ids))
        self.forward(np.array([ids]))

    def time_decode(self, prompts: list[list[int]], step_count: int) -> float:
        self.reset(len(prompts), len(prompts[0]) + step_count)
        tokens = self.forward(np.array(prompts)).argmax(-1)
        start = time.perf_counter()
        for _ in range(step_count):
            tokens = self.forward(tokens).argmax(-1)
        return time.perf_counter() - start

    def generate(self, prompt: list[int], token_count: int, is_sampled: bool) -> list[int]:
        self.reset(1, len(prompt) + token_count)
        result: list[int] = []
        for _ in range(token_count):
            row = self.forward(np.array([result[-1:] or prompt]))[0, 0]
            result.append(self._sample_token(row) if is_sampled else int(row.argmax()))
        return result

    def compute_logits(self, ids: list[int]) -> FloatArray:
        self.reset(1, len(ids))
        return np.asarray(self.forward(np.array([ids]), all_logits=True)[0])

    def score(self, batch: list[list[int]]) -> float:
        ids = pad_batch(batch)
        self.reset(*ids.shape)
        return self.sum_logprobs(list(self.forward(ids, all_logits=True)), batch)

    def sum_logprobs(self, logits: list[FloatArray], batch: list[list[int]]) -> float:
        """Reduce each sequence's logits to the log-probability of its tokens, on all threads."""
        blocks = [
            (rows[start : min(start + SOFTMAX_ROWS, len(ids) - 1)], ids[start + 1 : start + 1 + SOFTMAX_ROWS])
            for rows, ids in zip(logits, batch, strict=True)
            for start in range(0, len(ids) - 1, SOFTMAX_ROWS)
        ]
        return sum(self.pool.map(lambda block: _sum_block_logprobs(*block), blocks))

    def _sample_token(self, row: FloatArray) -> int:
        top_ids = np.argpartition(row, -TOP_K)[-TOP_K:]
        return int(top_ids[np.argmax(row[top_ids] / TEMPERATURE + self.random.gumbel(size=TOP_K))])


def pad_batch(batch: list[list[int]]) -> TokenArray:
    """Pad on the right, where causal attention needs no mask."""
    max_length = max(map(len, batch))
    return np.array([ids + [0] * (max_length - len(ids)) for ids in batch])


def log_softmax(logits: FloatArray) -> FloatArray:
    shifted = logits - logits.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))


def _sum_block_logprobs(rows: FloatArray, targets: list[int]) -> float:
    shifted = rows - rows.max(-1, keepdims=True)
    target_logits = shifted[np.arange(len(targets)), targets]
    return float((target_logits - np.log(np.exp(shifted, out=shifted).sum(-1))).sum())
