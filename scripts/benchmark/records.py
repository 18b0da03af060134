"""Measurement records and their JSON Lines file."""

import json
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any


@dataclass
class Result:
    value: float = 0
    # A few output values, on which all fp32 candidates must agree.
    output_sample: list[float] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)


@dataclass
class Measurement:
    run: str
    machine: str
    model: str
    case: str
    engine: str
    mode: str
    setting: str
    value: float
    details: dict[str, Any]

    def append_to(self, path: Path) -> None:
        with path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(asdict(self)) + "\n")


def read_measurements(paths: list[Path]) -> list[Measurement]:
    """Return only the last run of each (model, case), because timings of different runs are not comparable."""
    measurements = [
        Measurement(**json.loads(line)) for path in paths for line in path.read_text(encoding="utf-8").splitlines()
    ]
    last = {(measurement.model, measurement.case): measurement.run for measurement in measurements}
    return [measurement for measurement in measurements if measurement.run == last[measurement.model, measurement.case]]


def measure_seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start
