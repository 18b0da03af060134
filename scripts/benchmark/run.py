#!/usr/bin/env python3
"""Benchmark gpt2 against baseline engines, on the same weights and threads. Run it on an idle Linux machine.

The first run installs the baselines from PyPI, builds llama.cpp for this CPU and converts the weights; all of that is
cached in --workspace. Each measurement is appended to --out, from which report.py generates the tables.
"""

import argparse
import math
import platform
import re
import tempfile
import time
from datetime import datetime
from pathlib import Path

from catalog import (
    CASES,
    ENGINES,
    GPT2_CLI,
    MODES,
    PREVIOUS_BUILD,
    ROOFLINE,
    Candidate,
    list_candidates,
)
from cli_runner import CliRunner
from command_cases import COMMAND_CASES, write_command_inputs
from options import BUILD_DIRECTORY, add_engine_options, add_workspace_option, make_list_parser
from process import BenchmarkError, log
from records import Measurement, Result
from roofline_runner import RooflineRunner
from worker_runner import WorkerRunner
from workloads import write_workloads
from workspace import Workspace

Runner = CliRunner | RooflineRunner | WorkerRunner

# These cases are untimed, or long enough for one measurement to average out noise.
FIRST_ROUND_ONLY_CASES = ("memory", "quality", "attribute-20", "heads")
# These cases are short, so each round measures them several times.
MEASUREMENTS_PER_ROUND = {"first-token": 5, "python-start": 3}
EXAMPLES = """examples:
  run.py --corpus wikitext2-test.txt
  run.py --corpus wikitext2-test.txt --model openai-community/gpt2-large --cases sampled --only gpt2,llama.cpp
"""


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=EXAMPLES, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--corpus", type=Path, required=True, help="English text of at least 200 sentences")
    add_engine_options(parser)
    add("--isa", default="auto", help="for the gpt2 executable only (%(default)s)")
    add("--previous", type=Path, help="an earlier build of gpt2, measured alongside --binary")
    add_workspace_option(parser)
    add(
        "--out",
        type=Path,
        default=BUILD_DIRECTORY / "benchmark.jsonl",
        help="results are appended to it (build/benchmark.jsonl)",
    )
    add("--cases", type=make_list_parser(CASES), default=CASES, help=", ".join(CASES))
    add("--only", type=make_list_parser(ENGINES), default=ENGINES, metavar="ENGINES", help=", ".join(ENGINES))
    add("--modes", type=make_list_parser(MODES), default=MODES, help=", ".join(MODES))
    add(
        "--all-baselines",
        action="store_true",
        help="also run each baseline in the cases where it is known to be slower",
    )
    add("--rounds", type=int, default=5, help="measurements per engine and case; 0 only prepares (5)")
    add("--seconds", type=float, default=math.inf, help="time budget: skip rounds that would exceed it")
    add("--size", type=float, default=1.0, help="multiplies the number of pairs and questions (1)")
    args = parser.parse_args()
    if not args.corpus.is_file():
        parser.error(f"--corpus: {args.corpus} is not a file")
    if min(args.threads, args.size, args.seconds, args.rounds + 1) <= 0:
        parser.error("--threads, --size and --seconds must be positive, and --rounds not negative")
    if GPT2_CLI in args.only and not args.binary.is_file():
        parser.error(f"{args.binary} does not exist; build it, or leave {GPT2_CLI} out with --only")
    return args


def _describe_machine(threads: int, isa: str) -> str:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{threads} threads of {cpu[1] if cpu else platform.machine()}, with `--isa {isa}`"


class BenchmarkRun:
    def __init__(self, args: argparse.Namespace, workspace: Workspace, work_directory: Path) -> None:
        self.args, self.workspace, self.work_directory = args, workspace, work_directory
        self.run_metadata = (
            datetime.now().astimezone().isoformat(),
            _describe_machine(args.threads, args.isa),
            Path(args.model).name,
        )
        self.runners: dict[Candidate, Runner] = {}
        self.output_samples: dict[str, list[float]] = {}
        self.failed: set[tuple[str, Candidate]] = set()

    def list_candidates(self, case: str) -> list[Candidate]:
        args = self.args
        return [
            candidate
            for candidate in list_candidates(case, args.all_baselines)
            if candidate.engine in args.only
            and candidate.mode in args.modes
            and (case, candidate) not in self.failed
            and (candidate.engine != PREVIOUS_BUILD or args.previous)
        ]

    def get_runner(self, candidate: Candidate) -> Runner:
        if candidate not in self.runners:
            binary = {GPT2_CLI: self.args.binary, PREVIOUS_BUILD: self.args.previous}.get(candidate.engine)
            runner_arguments = (candidate, self.workspace, self.work_directory, self.args.threads)
            if binary:
                self.runners[candidate] = CliRunner(binary.resolve(), self.args.isa, *runner_arguments)
            elif candidate.engine == ROOFLINE:
                self.runners[candidate] = RooflineRunner(self.args.binary.resolve(), self.workspace, self.args.threads)
            else:
                self.runners[candidate] = WorkerRunner(*runner_arguments)
        return self.runners[candidate]

    def run_round(self, round_index: int) -> None:
        """Odd rounds reverse the candidate order, to cancel ordering effects."""
        for case in self.args.cases:
            repeat_count = MEASUREMENTS_PER_ROUND.get(case, 1)
            for _ in range(int(round_index == 0) if case in FIRST_ROUND_ONLY_CASES else repeat_count):
                for candidate in self.list_candidates(case)[:: -1 if round_index % 2 else 1]:
                    self.measure(case, candidate, round_index)

    def measure(self, case: str, candidate: Candidate, round_index: int) -> None:
        label = f"{case:18}{candidate.engine + ' ' + candidate.mode:22}"
        try:
            result = self.get_runner(candidate).measure(case, round_index)
            self.check_output_sample(case, result)
        except (BenchmarkError, OSError, ValueError, LookupError) as error:
            self.failed.add((case, candidate))
            log(f"{label} FAILED: {error}")
            return
        names = (case, candidate.engine, candidate.mode, candidate.setting)
        Measurement(*self.run_metadata, *names, result.value, result.details).append_to(self.args.out)
        log(f"{label} {result.value:.4g} {CASES[case][1]}" if result.value else f"{label} {result.details}")

    def check_output_sample(self, case: str, result: Result) -> None:
        expected = self.output_samples.setdefault(case, result.output_sample)
        if not all(
            math.isclose(a, b, rel_tol=1e-3, abs_tol=1e-3) for a, b in zip(expected, result.output_sample, strict=True)
        ):
            raise BenchmarkError(f"output sample is {result.output_sample}, expected {expected} (first candidate)")

    def close(self) -> None:
        for runner in self.runners.values():
            if isinstance(runner, WorkerRunner):
                runner.close()


def _run_rounds(run: BenchmarkRun, args: argparse.Namespace) -> None:
    if args.rounds == 0:
        for case in args.cases:
            for candidate in run.list_candidates(case):
                run.get_runner(candidate)
    deadline = time.perf_counter() + args.seconds
    for round_index in range(args.rounds):
        start = time.perf_counter()
        run.run_round(round_index)
        elapsed_seconds = time.perf_counter() - start
        log(f"Round {round_index + 1} took {elapsed_seconds:.0f} s")
        # Round 0 includes loading and warm-up, so it overestimates the next round.
        next_round_seconds = elapsed_seconds if round_index else elapsed_seconds / 2
        if time.perf_counter() + next_round_seconds > deadline:
            break


def main() -> None:
    args = _parse_arguments()
    args.out.parent.mkdir(parents=True, exist_ok=True)
    workspace = Workspace(args.workspace, args.model, args.corpus)
    with tempfile.TemporaryDirectory(dir=workspace.root) as work_directory:
        write_workloads(Path(work_directory), args.corpus, args.size)
        if GPT2_CLI in args.only and not COMMAND_CASES.keys().isdisjoint(args.cases):
            write_command_inputs(args.binary.resolve(), workspace.model, args.corpus, Path(work_directory))
        run = BenchmarkRun(args, workspace, Path(work_directory))
        try:
            _run_rounds(run, args)
        except BenchmarkError as error:
            raise SystemExit(f"error: {error}") from None
        finally:
            run.close()
    if any(candidate.engine != PREVIOUS_BUILD for _, candidate in run.failed):  # That build may lack an option.
        raise SystemExit("Some measurements failed; see above.")


if __name__ == "__main__":
    main()
