"""Timing of the end-to-end tasks. Each task_*.py supplies the library calls."""

import json
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from engine import EngineOptions
from records import Result, measure_seconds
from workloads import read_workload, select_heads

LOOP_CALL_COUNTS = {"loop-generate": 4, "loop-activations": 20}


class LoopTasks:
    """Short calls, each with a new prompt so that prefix caching cannot help."""

    version_text = ""

    def __init__(self, inputs: Path) -> None:
        shared_inputs = json.loads((inputs / "inputs.json").read_text())
        self.prompts = cycle(shared_inputs["loop_prompts"])
        self.sentences = (inputs / "sentences.txt").read_text(encoding="utf-8").splitlines()
        self.sentence_token_count = sum(map(len, shared_inputs["sentences"]))
        self.warm_cases: set[str] = set()

    def generate(self, prompt: str) -> object:
        raise NotImplementedError

    def record_activations(self, prompt: str) -> object:
        raise NotImplementedError

    def iterate_activations(self, sentences: list[str]) -> Iterator[object]:
        """Yield each sentence's MLP activations, in any order."""
        raise NotImplementedError

    def measure(self, case: str) -> Result:
        call = self.generate if case == "loop-generate" else self.record_activations

        def run_loop() -> None:
            if case == "loop-sentences":
                deque(self.iterate_activations(self.sentences), maxlen=0)
                return
            for prompt in islice(self.prompts, LOOP_CALL_COUNTS[case]):
                call(prompt)

        if case not in self.warm_cases:
            self.warm_cases.add(case)
            run_loop()
        count = LOOP_CALL_COUNTS.get(case, self.sentence_token_count)
        return Result(count / measure_seconds(run_loop), details={"version": self.version_text})


class AttributionTasks(LoopTasks):
    """Attribution patching and activation patching, in batches of equal-length pairs, which need no padding."""

    def __init__(
        self, options: EngineOptions, inputs: Path, work_directory: Path, encode: Callable[[str], list[int]]
    ) -> None:
        super().__init__(inputs)
        self.config = options.read_config()
        pairs = [{name: encode(text) for name, text in pair.items()} for pair in read_workload(work_directory, "pairs")]
        by_length = defaultdict(list)
        for pair in pairs:
            by_length[len(pair["clean"])].append(pair)
        self.pair_count = len(pairs)
        self.batches = [{name: [pair[name] for pair in group] for name in group[0]} for group in by_length.values()]

    def estimate_effects(self, batch: dict[str, Any]) -> Any:
        """Return each neuron's estimate as [layer, neuron], summed over the batch."""
        raise NotImplementedError

    def build_head_patcher(self, batch: dict[str, Any]) -> Callable[[int, int], float]:
        """Run both prompts. Return a function from a layer and a head to its effect, summed over the batch."""
        raise NotImplementedError

    def measure(self, case: str) -> Result:
        if case.startswith("loop-"):
            return super().measure(case)
        if case not in self.warm_cases:
            self.warm_cases.add(case)
            (self.estimate_effects if case == "attribute" else self.build_head_patcher)(self.batches[0])
        seconds, output_sample = self._time_attribution() if case == "attribute" else self._time_head_sweep()
        return Result(self.pair_count / seconds, output_sample, {"version": self.version_text})

    def _time_attribution(self) -> tuple[float, list[float]]:
        start = time.perf_counter()
        total: Any = sum(map(self.estimate_effects, self.batches))
        return time.perf_counter() - start, (total.amax(1) / self.pair_count).tolist()

    def _time_head_sweep(self) -> tuple[float, list[float]]:
        """A full sweep takes minutes, so time two heads and extrapolate."""
        layer_count = self.config["n_layer"]
        start = time.perf_counter()
        patchers = [self.build_head_patcher(batch) for batch in self.batches]
        sweep_start = time.perf_counter()
        effects = [sum(patch(*head) for patch in patchers) / self.pair_count for head in select_heads(layer_count)]
        sweep_seconds = (time.perf_counter() - sweep_start) * layer_count * self.config["n_head"] / len(effects)
        return sweep_start - start + sweep_seconds, effects
