"""Tracks the max error of each check, and collects the cases for the golden files."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from cli_runner import CliRunner
from torch_model import TorchModel

ABSOLUTE_TOLERANCE = 1e-3
RELATIVE_TOLERANCE = 1e-4  # Added for log-probabilities and activations in the forward checks only.


@dataclass
class CheckResult:
    value_count: int = 0
    max_error: float = 0
    failure_count: int = 0
    notes: list[str] = field(default_factory=list)


@dataclass
class Case:
    """A CLI invocation and a subset of its expected JSON. Field names are the keys of the golden files."""

    arguments: list[str]
    expected: dict[str, Any]
    stdin: str = ""
    relative: float = 0
    vectors: dict[str, list[float]] = field(default_factory=dict)  # .npy files to write first, by name.
    before: list[list[str]] = field(default_factory=list)  # Setup commands to run first.


def compute_errors(actual: Any, expected: Any) -> list[tuple[float, float]]:
    """Returns (error, magnitude of the expected value) for each leaf of `expected`. Non-floats must be equal.

    To check only some items of a list, expect a dictionary with their indices as keys.
    """
    if isinstance(expected, dict) and isinstance(actual, list):
        actual = {str(index): item for index, item in enumerate(actual)}
    if isinstance(expected, dict) and isinstance(actual, dict) and expected.keys() <= actual.keys():
        return [pair for key in expected for pair in compute_errors(actual[key], expected[key])]
    if isinstance(expected, list) and isinstance(actual, list) and len(actual) == len(expected):
        return [pair for items in zip(actual, expected, strict=True) for pair in compute_errors(*items)]
    if isinstance(expected, float) and isinstance(actual, int | float):
        return [(abs(actual - expected), abs(expected))]
    return [(0 if actual == expected else math.inf, 0)]


def round_floats(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: round_floats(item) for key, item in value.items()}
    if isinstance(value, list):
        return [round_floats(item) for item in value]
    return round(value, 6) if isinstance(value, float) else value


@dataclass
class Session:
    cli: CliRunner
    model: TorchModel
    results: dict[str, CheckResult] = field(default_factory=dict)
    goldens: dict[str, list[dict[str, Any]]] = field(default_factory=dict)

    def add_result(self, check: str, value_count: int, max_error: float, passed: bool, note: str = "") -> None:
        result = self.results.setdefault(check, CheckResult())
        result.value_count += value_count
        result.max_error = max(result.max_error, max_error)
        result.failure_count += not passed
        if note:
            result.notes.append(note)

    def check_case(self, check: str, case: Case, golden: str | None = None) -> None:
        """Runs `case`, and records it for the golden file named `golden`."""
        for name, vector in case.vectors.items():
            np.save(self.cli.directory / name, np.array(vector, dtype=np.float32))
        for arguments in case.before:
            self.cli.run(arguments)
        pairs = compute_errors(self.cli.run_json(case.arguments, case.stdin), case.expected)
        passed = all(error <= ABSOLUTE_TOLERANCE + case.relative * magnitude for error, magnitude in pairs)
        max_error = max(error for error, _ in pairs)
        self.add_result(
            check, len(pairs), max_error, passed, "" if passed else f"error {max_error:.2e}: {case.arguments}"[:300]
        )
        if golden:
            fields = {key: round_floats(value) for key, value in vars(case).items() if value}
            self.goldens.setdefault(golden, []).append({"check": check, "model": self.model.name, **fields})

    def print_results(self) -> bool:
        """Prints and clears the results, and returns whether all passed."""
        for check, result in self.results.items():
            status = "FAIL" if result.failure_count else "ok"
            print(
                f"{status:4} {check:44} {result.value_count:>11,} values   max error {result.max_error:.1e}", flush=True
            )
            for note in result.notes:
                print(f"       {note}", flush=True)
        passed = not any(result.failure_count for result in self.results.values())
        self.results.clear()
        return passed

    def write_goldens(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        for name, cases in self.goldens.items():
            lines = ",\n".join(json.dumps(case, separators=(",", ":")) for case in cases)
            (directory / f"{name}.json").write_text(f"[\n{lines}\n]\n", encoding="ascii")
