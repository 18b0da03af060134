#!/usr/bin/env python3
"""Simulate the CLI on more cores than this machine has, by replaying its tasks on ideal cores.

The figures are upper bounds: barriers are free and memory bandwidth grows with the cores. They exclude loading the
tokenizer. Build the executable first, with `cmake --build build --target gpt2_replay`.
"""

import argparse
import statistics
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from catalog import SCRIPT_DIRECTORY
from command_cases import write_prefix

GENERATE = ("generate", "The old lighthouse keeper", "-n", "256", "--ignore-eos", "--seed", "1")
TOKEN_COUNT = 960


@dataclass(frozen=True)
class Replay:
    seconds: float
    work_seconds: float
    serial_seconds: float
    barrier_count: float


def run_replay(command: list[str], thread_count: int) -> Replay:
    result = subprocess.run([*command, "-q", "-t", str(thread_count)], capture_output=True, text=True, check=True)
    return Replay(*map(float, result.stderr.splitlines()[-1].split()[1:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, required=True, help="English text of at least 1,000 tokens")
    parser.add_argument("--binary", type=Path, default=SCRIPT_DIRECTORY.parent.parent / "build" / "gpt2_replay")
    parser.add_argument("--cores", type=int, nargs="+", default=[8, 16, 64])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        text_path, output_path = Path(directory) / "text.txt", Path(directory) / "dump.json"
        write_prefix(args.binary, args.corpus, TOKEN_COUNT, text_path)
        dump = ("activations", "-f", str(text_path), "--raw", "-o")
        cases = {
            "Scoring": ("score", "-f", str(text_path), "--raw"),
            "Generation": GENERATE,
            "Generation, int8": (*GENERATE, "--precision", "int8"),
            "Generation, top-p": (*GENERATE, "--top-k", "0", "--top-p", "0.95"),
            "JSON dump to /dev/null": (*dump, "/dev/null", "--json"),
            "JSON dump to a file": (*dump, str(output_path)),
        }
        header = ["Simulated speedup", *(f"{count} cores" for count in args.cores)]
        print(f"| {' | '.join(header)} |\n|{' --- |' * len(header)}")
        for title, arguments in cases.items():
            cells = []
            for core_count in args.cores:
                replays = []
                for _ in range(args.rounds):
                    output_path.unlink(missing_ok=True)  # Replacing a file would wait for the disk.
                    replays.append(run_replay([str(args.binary), *arguments], core_count))
                speedup = statistics.median(replay.work_seconds / replay.seconds for replay in replays)
                serial = statistics.median(replay.serial_seconds / replay.seconds for replay in replays)
                cells.append(f"{speedup:.1f}× ({serial:.0%} serial)")
            print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
