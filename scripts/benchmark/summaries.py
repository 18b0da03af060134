"""Aggregate measurements into one summary per candidate, and select the baselines to compare with."""

import statistics
from collections import defaultdict
from dataclasses import dataclass

from catalog import CASES, GPT2_CLI, GPT2_MODULE, PREVIOUS_BUILD, ROOFLINE
from records import Measurement


def format_table(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


@dataclass(frozen=True)
class Summary:
    model: str
    case: str
    engine: str
    mode: str
    values: list[float]

    @property
    def is_gpt2(self) -> bool:
        return self.engine in (GPT2_CLI, GPT2_MODULE)

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    @property
    def max_deviation(self) -> float:
        return max(abs(value / self.median - 1) for value in self.values)

    def compute_speedup(self, other: "Summary") -> float:
        ratio = self.median / other.median
        return ratio if CASES[self.case][1].endswith("/s") else 1 / ratio


class SummarySet:
    def __init__(self, measurements: list[Measurement]) -> None:
        values = defaultdict(list)
        for measurement in measurements:
            values[measurement.model, measurement.case, measurement.engine, measurement.mode].append(measurement.value)
        self.all = [Summary(*names, group_values) for names, group_values in values.items()]
        self.models = list(dict.fromkeys(measurement.model for measurement in measurements))
        self.main_model = self.models[0]

    def list_gpt2_summaries(self, precision: str) -> list[Summary]:
        matches = [summary for summary in self.all if summary.is_gpt2 and summary.mode == precision]
        return sorted(matches, key=lambda item: (self.models.index(item.model), list(CASES).index(item.case)))

    def find_candidate(self, gpt2_summary: Summary, engine: str) -> Summary | None:
        key = (gpt2_summary.model, gpt2_summary.case, gpt2_summary.mode, engine)
        return next((item for item in self.all if (item.model, item.case, item.mode, item.engine) == key), None)

    def find_baselines(self, gpt2_summary: Summary, modes: tuple[str, ...]) -> list[Summary]:
        """Return the baselines, fastest first."""
        same_case = [
            summary for summary in self.all if (summary.model, summary.case) == (gpt2_summary.model, gpt2_summary.case)
        ]
        baselines = [
            summary
            for summary in same_case
            if not summary.is_gpt2 and summary.engine not in (PREVIOUS_BUILD, ROOFLINE) and summary.mode in modes
        ]
        return sorted(baselines, key=gpt2_summary.compute_speedup)
