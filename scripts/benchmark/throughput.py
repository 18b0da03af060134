"""Measure a baseline's throughput and accuracy on the workloads of `gpt2 bench`."""

import json
import math
from collections.abc import Callable
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from catalog import CHECK_TOKEN_COUNT, GENERATION_CASES, NEW_TOKEN_COUNT
from command_cases import BEAM_COUNT, BEAM_TOKEN_COUNT
from engine import Engine, log_softmax
from records import Result, measure_seconds

BATCH_PROMPT_TOKENS, BATCH_STEPS = 8, 64
SENTENCE_BATCH_SIZE = 25
CHECK_ROW_COUNT = 24
# Max mean log-probability error per token. fp32 allows for an f16 KV cache; the others are sanity bounds.
CHECK_TOLERANCE = {"fp32": 0.02, "f16": 0.5, "bf16": 0.5, "int8": 3.0}


class ThroughputBenchmark:
    def __init__(self, engine: Engine, directory: Path) -> None:
        self.engine = engine
        self.inputs = json.loads((directory / "inputs.json").read_text())
        self.ids: list[int] = self.inputs["ids"]
        self.reference = np.memmap(directory / "reference.f32", np.float32, "r").reshape(len(self.ids), -1)
        self.prompts = cycle(self.inputs["prompts"])
        self.warm_cases: set[str] = set()
        self.validate_outputs()

    def measure(self, case: str) -> Result:
        if case == "quality":
            return Result(details=self.measure_quality())
        if case == "beams":
            search = partial(self.engine.search_beams, self.inputs["prompts"][0], BEAM_COUNT, BEAM_TOKEN_COUNT)
            return Result(self.time_action(case, search), details={"version": self.engine.version_text})
        return Result(self.measure_throughput(case), details={"version": self.engine.version_text})

    def measure_throughput(self, case: str) -> float:
        engine, (kind, _, size) = self.engine, case.partition("-")
        if case in GENERATION_CASES:  # No baseline decodes speculatively, so one prompt is enough.
            prompt = next(self.prompts)
            engine.generate(prompt, 2, case == "sampled")
            return NEW_TOKEN_COUNT / measure_seconds(
                lambda: engine.generate(prompt, NEW_TOKEN_COUNT, case == "sampled")
            )
        if kind == "decode":
            return self.measure_decode([self.ids[:1]], NEW_TOKEN_COUNT)
        if kind == "batch":
            starts = range(0, int(size) * BATCH_PROMPT_TOKENS, BATCH_PROMPT_TOKENS)
            return self.measure_decode([self.ids[start : start + BATCH_PROMPT_TOKENS] for start in starts], BATCH_STEPS)
        if kind == "prefill":
            return int(size) / self.time_action(case, partial(engine.prefill, self.ids[: int(size)]))
        if kind == "score":
            return int(size) / self.time_action(case, partial(engine.score, [self.ids[: int(size)]]))
        ordered = sorted(self.inputs["sentences"], key=len, reverse=True)
        batches = [
            ordered[start : start + SENTENCE_BATCH_SIZE] for start in range(0, len(ordered), SENTENCE_BATCH_SIZE)
        ]
        return sum(map(len, ordered)) / self.time_action(case, lambda: [engine.score(batch) for batch in batches])

    def time_action(self, case: str, action: Callable[[], object]) -> float:
        """Time `action`, after a warm-up on first use. As in `gpt2 bench`, every prefill has a warm-up."""
        if case not in self.warm_cases or case.startswith("prefill"):
            self.warm_cases.add(case)
            action()
        return measure_seconds(action)

    def measure_decode(self, prompts: list[list[int]], step_count: int) -> float:
        self.engine.time_decode(prompts, 2)
        return len(prompts) * step_count / self.engine.time_decode(prompts, step_count)

    def validate_outputs(self) -> None:
        """Raise if the baseline's log-probabilities or greedy tokens disagree with transformers."""
        precision = self.engine.options.precision
        expected = self.reference[np.arange(CHECK_ROW_COUNT), self.ids[1 : CHECK_ROW_COUNT + 1]]
        score = self.engine.score([self.ids[: CHECK_ROW_COUNT + 1], self.ids[: CHECK_ROW_COUNT // 2 + 1]])
        error = abs(score - float(expected.sum() + expected[: CHECK_ROW_COUNT // 2].sum())) / (1.5 * CHECK_ROW_COUNT)
        if not error < CHECK_TOLERANCE[precision]:
            raise RuntimeError(f"log-probabilities differ from transformers by {error:.3g} per token")
        if precision == "fp32":
            ids = self.engine.generate(self.inputs["check_prompt"], CHECK_TOKEN_COUNT, is_sampled=False)
            if ids != self.inputs["check_ids"]:
                raise RuntimeError(f"greedy token ids are {ids}, expected {self.inputs['check_ids']}")

    def measure_quality(self) -> dict[str, Any]:
        rows = []
        for expected, logits, target in zip(
            self.reference, self.engine.compute_logits(self.ids), self.ids[1:], strict=False
        ):
            actual = log_softmax(logits)
            divergence = (np.exp(expected) * (expected - actual)).sum()
            rows.append((divergence, expected.argmax() == actual.argmax(), expected[target], actual[target]))
        kl, top1_agreement, expected, actual = np.array(rows, np.float64).T
        return {
            "tokens": len(rows),
            "kl": kl.mean(),
            "same_top": top1_agreement.mean(),
            "mean_error": np.abs(expected - actual).mean(),
            "worst_error": np.abs(expected - actual).max(),
            "perplexity_fp32": math.exp(-expected.mean()),
            f"perplexity_{self.engine.options.precision}": math.exp(-actual.mean()),
        }
