"""The loop tasks in the gpt2 Python module."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from catalog import LOOP_NEW_TOKENS
from engine import TEMPERATURE, TOP_K, EngineOptions
from records import Result, measure_seconds
from tasks import LoopTasks

CALL_COUNT = 2000


class Tasks(LoopTasks):
    def __init__(self, options: EngineOptions, inputs: Path, work_directory: Path) -> None:
        super().__init__(inputs)
        self.model = import_module("gpt2").load(options.model, precision=options.precision, threads=options.threads)

    def measure(self, case: str) -> Result:
        if case != "python-call":
            return super().measure(case)
        self.model.tokenize("dog")
        return Result(
            1e6 * measure_seconds(lambda: [self.model.tokenize("dog") for _ in range(CALL_COUNT)]) / CALL_COUNT
        )

    def generate(self, prompt: str) -> object:
        sampler = {"temperature": TEMPERATURE, "top_k": TOP_K}
        return self.model.generate(prompt, max_tokens=LOOP_NEW_TOKENS, ignore_eos=True, **sampler).text

    def record_activations(self, prompt: str) -> object:
        return self.model.activations(prompt, site="mlp_post").values

    def iterate_activations(self, sentences: list[str]) -> Iterator[object]:
        return (result.values for result in self.model.iter_activations(sentences))
