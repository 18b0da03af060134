"""A whole-process case's roofline: process start-up, plus the larger of its arithmetic and its weight traffic."""

import json
from pathlib import Path

from command_cases import COMMAND_CASES
from process import run_process
from records import Result
from workspace import Workspace


class RooflineRunner:
    def __init__(self, binary: Path, workspace: Workspace, threads: int) -> None:
        self.binary, self.flags = binary, ["-m", str(workspace.model), "-t", str(threads)]
        config = json.loads((workspace.model / "config.json").read_text())
        self.block_weights: int = 12 * config["n_layer"] * config["n_embd"] ** 2
        self.head_weights: int = config["vocab_size"] * config["n_embd"]
        self.limits: dict[int, dict[str, float]] = {}  # By round.

    def measure(self, case: str, round_index: int) -> Result:
        if round_index not in self.limits:
            bench = ["bench", "--json", "--cases", "prefill-1", "--repeats", "1", *self.flags]
            self.limits[round_index] = json.loads(run_process([self.binary, *bench]).output)
        limits, work = self.limits[round_index], COMMAND_CASES[case]
        flops = 2 * (work.block_rows * self.block_weights + work.head_rows * self.head_weights)
        weights = bool(work.block_rows) * self.block_weights + bool(work.head_rows) * self.head_weights
        nanoseconds = max(flops / limits["peak_gflops"], 4 * weights * work.pass_count / limits["bandwidth_gb_s"])
        return Result(run_process([self.binary, "--version"]).seconds + nanoseconds / 1e9)
