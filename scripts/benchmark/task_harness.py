"""Multiple-choice questions in lm-evaluation-harness, on transformers."""

import time
from importlib.metadata import version
from pathlib import Path

from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

from baseline_transformers import load_model
from engine import EngineOptions
from records import Result
from workloads import read_workload

BATCH_SIZES = {"questions-0": (8, 32), "questions-5": (1, 4)}


class Tasks:
    def __init__(self, options: EngineOptions, inputs: Path, work_directory: Path) -> None:
        self.work_directory = work_directory
        self.model = HFLM(load_model(options), tokenizer=str(options.model))
        self.model.loglikelihood([Instance("loglikelihood", {}, ("The dog", " slept"), 0)])

    def measure(self, case: str) -> Result:
        """Try each batch size, and keep the faster."""
        return max((self._score_questions(case, size) for size in BATCH_SIZES[case]), key=lambda result: result.value)

    def _score_questions(self, case: str, batch_size: int) -> Result:
        questions = read_workload(self.work_directory, case)
        texts = [(question["context"], ending) for question in questions for ending in question["endings"]]
        requests = [Instance("loglikelihood", {}, pair, index) for index, pair in enumerate(texts)]
        self.model.batch_size_per_gpu = batch_size
        start = time.perf_counter()
        scores = self.model.loglikelihood(requests, disable_tqdm=True)
        rate = len(questions) / (time.perf_counter() - start)
        details = {"version": f"lm-eval {version('lm-eval')}", "batch_size": batch_size}
        return Result(rate, [logprob for logprob, _ in scores[:4]], details)
