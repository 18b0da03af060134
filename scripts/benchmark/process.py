"""Run a child process, and measure its wall time and peak memory."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[str | Path]

TIMEOUT_SECONDS = 1800
# These variables would override a baseline's default kernels or thread count.
TUNING_PREFIXES = ("OPENBLAS_", "MKL_", "OMP_", "GOMP_", "KMP_", "ONEDNN_", "DNNL_", "CT2_", "ATEN_CPU_")
# Without cached bytecode, a Python baseline would compile its libraries at every start.
DROPPED_PREFIXES = (*TUNING_PREFIXES, "PYTHONDONTWRITEBYTECODE")
NO_TELEMETRY_VARIABLES = {
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "WANDB_MODE": "disabled",
    "TOKENIZERS_PARALLELISM": "false",
}


class BenchmarkError(Exception):
    """A step failed. The failure is logged and the run continues."""


@dataclass(frozen=True)
class ProcessResult:
    seconds: float
    peak_rss_mb: float
    output: str


def log(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def build_environment() -> dict[str, str]:
    return {
        name: value for name, value in os.environ.items() if not name.startswith(DROPPED_PREFIXES)
    } | NO_TELEMETRY_VARIABLES


def run_process(command: Command, variables: dict[str, str] | None = None) -> ProcessResult:
    env = build_environment() | (variables or {})
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        try:
            child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, env=env)
        except OSError as error:
            raise BenchmarkError(f"cannot start {Path(command[0]).name}: {error.strerror}") from None
        timeout_timer = threading.Timer(TIMEOUT_SECONDS, child.kill)
        timeout_timer.daemon = True
        timeout_timer.start()
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        timeout_timer.cancel()
        child.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        last_lines = " ".join(errors.read().decode(errors="replace").strip().splitlines()[-3:])
        if child.returncode:
            raise BenchmarkError(f"exit {child.returncode}: {last_lines[-400:]}")
        return ProcessResult(seconds, usage.ru_maxrss * 1024 / 1e6, output.read().decode(errors="replace"))
