"""Measure the gpt2 CLI: `gpt2 bench` for throughput, and wall time for the other commands."""

import json
from pathlib import Path
from typing import Any

from catalog import (
    CONTEXT_LENGTH,
    END_TO_END_PROMPT,
    END_TO_END_TOKEN_COUNTS,
    GENERATION_CASES,
    NEW_TOKEN_COUNT,
    PROMPTS_PATH,
    QUESTION_CASES,
    Candidate,
)
from command_cases import COMMAND_CASES, remove_outputs
from process import ProcessResult, run_process
from records import Result
from workloads import read_workload, select_heads
from workspace import Workspace

GENERATE_FLAGS = ("--ignore-eos", "--seed", "1")
PROMPTS_PER_MEASUREMENT = 3
COMMANDS_WITHOUT_ENGINE = ("params", "tokenize", "detokenize")


class CliRunner:
    def __init__(
        self, binary: Path, isa: str, candidate: Candidate, workspace: Workspace, work_directory: Path, threads: int
    ) -> None:
        self.binary, self.workspace, self.work_directory = binary, workspace, work_directory
        self.engine_flags = ["-t", str(threads), "--precision", candidate.mode, "--isa", isa]
        self.inputs = json.loads((workspace.inputs / "inputs.json").read_text())

    def measure(self, case: str, round_index: int) -> Result:
        if case in COMMAND_CASES:
            remove_outputs(self.work_directory)
            result = self._run_command(*COMMAND_CASES[case].build_arguments(self.work_directory, round_index + 1))
            return Result(result.seconds, details={"peak_rss_mb": result.peak_rss_mb})
        if case in END_TO_END_TOKEN_COUNTS:
            count = str(END_TO_END_TOKEN_COUNTS[case])
            return Result(self._run_command("generate", END_TO_END_PROMPT, "-n", count, *GENERATE_FLAGS).seconds)
        if case in QUESTION_CASES:
            return self._measure_questions(case)
        if case.startswith("attribute") or case == "heads":
            return self._measure_attribution(case)
        if case == "sentences":
            seconds, _ = self._time_score("-f", self.workspace.inputs / "sentences.txt", "--lines")
            return Result(sum(map(len, self.inputs["sentences"])) / seconds)
        if case == "memory":
            ids = ",".join(map(str, self.inputs["ids"][: CONTEXT_LENGTH - NEW_TOKEN_COUNT]))
            result = self._run_command(
                "generate", "--ids", ids, "-n", str(NEW_TOKEN_COUNT), "--no-draft", *GENERATE_FLAGS
            )
            return Result(result.peak_rss_mb, details={"weights_mb": 4 * self.inputs["parameters"] / 1e6})
        if case == "quality":
            return Result(details=self._run_bench(case, "-f", self.workspace.inputs / "sample.txt")["quality"])
        options = ["-f", str(self._write_prompts(round_index)), "--lines"] if case in GENERATION_CASES else []
        return Result(self._run_bench(case, *options)["cases"][0]["rates"][0])

    def _run_command(self, *arguments: str | Path) -> ProcessResult:
        flags = [] if arguments[0] in COMMANDS_WITHOUT_ENGINE else self.engine_flags
        return run_process([self.binary, *arguments, "-m", self.workspace.model, *flags])

    def _run_bench(self, case: str, *arguments: str | Path) -> Any:
        return json.loads(self._run_command("bench", "--json", "--cases", case, "--repeats", "1", *arguments).output)

    def _write_prompts(self, round_index: int) -> Path:
        """The speedup of speculative decoding depends on the prompt, so each round uses different prompts."""
        lines, path = PROMPTS_PATH.read_text().splitlines(keepends=True), self.work_directory / "prompts.txt"
        path.write_text(
            "".join(
                lines[(round_index * PROMPTS_PER_MEASUREMENT + i) % len(lines)] for i in range(PROMPTS_PER_MEASUREMENT)
            )
        )
        return path

    def _time_score(self, *arguments: str | Path) -> tuple[float, str]:
        """Baselines are timed after loading, so subtract the time of a process that scores two tokens."""
        startup_seconds = min(self._run_command("score", "The dog").seconds for _ in range(2))
        result = self._run_command("score", "--json", *arguments)
        return result.seconds - startup_seconds, result.output

    def _measure_questions(self, case: str) -> Result:
        fields = ("--prefix-field", "context", "--choices", "endings")
        seconds, output = self._time_score("-f", self.work_directory / f"{case}.jsonl", *fields)
        questions = [json.loads(line) for line in output.splitlines()]
        return Result(len(questions) / seconds, [choice["logprob"] for choice in questions[0]["choices"]])

    def _measure_attribution(self, case: str) -> Result:
        if case == "heads":
            command = ["patch", "--over", "heads"]
        else:
            command = ["attribute", "--over", "neurons", "--top", case.partition("-")[2] or "0"]
        result = self._run_command(*command, "--json", "-f", self.work_directory / "pairs.jsonl")
        report = json.loads(result.output)
        if case == "heads":
            output_sample = [report["effect"][layer][head] for layer, head in select_heads(len(report["effect"]))]
        else:
            output_sample = [max(layer) for layer in report["estimates"]]
        return Result(len(read_workload(self.work_directory, "pairs")) / result.seconds, output_sample)
