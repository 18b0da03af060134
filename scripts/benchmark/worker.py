"""Keep one candidate loaded. For each case name on stdin, measure it once and print the result as JSON."""

import json
import os
import sys
import time
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

from catalog import BASELINES, TASK_LIBRARIES
from engine import EngineOptions

IDLE_SECONDS = 0.02


def _wait_until_idle() -> None:
    """Thread pools spin-wait after their work, which would slow the next candidate."""
    for _ in range(50):
        cpu_seconds = time.process_time()
        time.sleep(IDLE_SECONDS)
        if time.process_time() - cpu_seconds < IDLE_SECONDS / 10:
            return


def main() -> None:
    engine, precision, setting, threads, *directories = sys.argv[1:]
    model, weights, inputs, work_directory = map(Path, directories)
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Redirect library output away from the reply stream.
    options = EngineOptions(model, weights, precision, setting, int(threads))
    if engine in BASELINES:
        baseline = import_module(f"baseline_{BASELINES[engine].module}").BaselineEngine(options)
        benchmark = import_module("throughput").ThroughputBenchmark(baseline, inputs)
    else:
        benchmark = import_module(f"task_{TASK_LIBRARIES[engine].module}").Tasks(options, inputs, work_directory)
    for line in sys.stdin:
        result = benchmark.measure(line.strip())
        _wait_until_idle()
        print(json.dumps(asdict(result)), file=replies, flush=True)


if __name__ == "__main__":
    main()
