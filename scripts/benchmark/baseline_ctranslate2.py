"""CTranslate2, with its own generation and scoring loops. The settings `default` and `mkl` choose its GEMM library."""

import json
import os
import sys
import time
from importlib import import_module
from typing import Any

import numpy as np

from engine import TEMPERATURE, TOP_K, Engine, EngineOptions, FloatArray

# Its generator runs a prompt's last token in a second pass. Up to this length, one pass with all logits is quicker.
ONE_PASS_TOKENS = 64


def _import_runtime(setting: str) -> Any:
    """Import it without its converters' dependencies, which would add seconds and memory that inference never needs."""
    if setting == "mkl":
        os.environ.update(CT2_USE_MKL="1", CT2_USE_EXPERIMENTAL_PACKED_GEMM="1")
    modules: dict[str, Any] = sys.modules
    modules.update(torch=None, transformers=None)
    return import_module("ctranslate2")


class BaselineEngine(Engine):
    def __init__(self, options: EngineOptions) -> None:
        super().__init__(options)
        runtime = _import_runtime(options.setting)
        runtime.set_random_seed(1)
        directory = options.weights / "model"
        compute_type = "float32" if options.precision == "fp32" else "int8_float32"
        self.generator = runtime.Generator(str(directory), compute_type=compute_type, intra_threads=options.threads)
        self.vocabulary: list[str] = json.loads((directory / "vocabulary.json").read_text(encoding="utf-8"))
        self.version_text = f"CTranslate2 {runtime.__version__}"

    def prefill(self, ids: list[int]) -> None:
        if len(ids) <= ONE_PASS_TOKENS:
            self.generator.forward_batch([ids])
        else:
            self._generate([ids], 1)

    def time_decode(self, prompts: list[list[int]], step_count: int) -> float:
        times: dict[int, float] = {}

        def record_step_time(result: Any) -> bool:
            times[result.step] = time.perf_counter()
            return False

        self._generate(prompts, step_count + 1, callback=record_step_time)
        if len(times) != step_count + 1:
            raise RuntimeError(f"CTranslate2 made {len(times) - 1} steps instead of {step_count}")
        return max(times.values()) - min(times.values())

    def generate(self, prompt: list[int], token_count: int, is_sampled: bool) -> list[int]:
        sampling = {"sampling_topk": TOP_K, "sampling_temperature": TEMPERATURE} if is_sampled else {}
        return list(self._generate([prompt], token_count, **sampling)[0].sequences_ids[0])

    def search_beams(self, prompt: list[int], beam_count: int, token_count: int) -> None:
        self._generate([prompt], token_count, beam_size=beam_count)

    def compute_logits(self, ids: list[int]) -> FloatArray:
        return np.array(np.array(self.generator.forward_batch([ids]))[0])

    def score(self, batch: list[list[int]]) -> float:
        results = self.generator.score_batch(self._convert_ids_to_tokens(batch), max_input_length=0)
        return float(sum(sum(result.log_probs) for result in results))

    def _convert_ids_to_tokens(self, batch: list[list[int]]) -> list[list[str]]:
        return [[self.vocabulary[token] for token in ids] for ids in batch]

    def _generate(self, prompts: list[list[int]], token_count: int, **extra: Any) -> Any:
        return self.generator.generate_batch(
            self._convert_ids_to_tokens(prompts),
            max_length=token_count,
            end_token=[],
            include_prompt_in_result=False,
            **extra,
        )
