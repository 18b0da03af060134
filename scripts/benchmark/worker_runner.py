"""Measure the Python candidates. Each stays loaded in a worker process that idles between measurements."""

import json
import subprocess
from functools import cached_property
from pathlib import Path

from catalog import BASELINES, END_TO_END_PROMPT, END_TO_END_TOKEN_COUNTS, SCRIPT_DIRECTORY, Candidate
from process import BenchmarkError, build_environment, run_process
from records import Result
from workspace import Workspace

PYTHON_START = "import gpt2; gpt2.load({!r}, threads={}).generate({!r}, max_tokens=1)"


class WorkerRunner:
    def __init__(self, candidate: Candidate, workspace: Workspace, work_directory: Path, threads: int) -> None:
        self.candidate, self.workspace = candidate, workspace
        self.work_directory, self.threads = work_directory, threads
        self.python = workspace.install_engine(candidate.engine)
        self.weights = (
            workspace.convert_weights(candidate.engine, candidate.mode)
            if candidate.engine in BASELINES
            else workspace.model
        )
        self.stderr_path = work_directory / f"{candidate.engine}-{candidate.mode}-{candidate.setting}.log"

    @cached_property
    def process(self) -> "subprocess.Popen[str]":
        candidate, workspace = self.candidate, self.workspace
        names = [candidate.engine, candidate.mode, candidate.setting, str(self.threads)]
        command = [
            self.python,
            SCRIPT_DIRECTORY / "worker.py",
            *names,
            workspace.model,
            self.weights,
            workspace.inputs,
            self.work_directory,
        ]
        with self.stderr_path.open("w") as stderr:
            pipe, argv = subprocess.PIPE, list(map(str, command))
            return subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=stderr, env=build_environment(), text=True)

    def measure(self, case: str, round_index: int) -> Result:
        if case in END_TO_END_TOKEN_COUNTS:  # llama.cpp runs under a native driver, with no Python.
            arguments = [str(self.threads), str(END_TO_END_TOKEN_COUNTS[case]), END_TO_END_PROMPT]
            return Result(run_process([self.weights / "driver", self.weights / "model.gguf", *arguments]).seconds)
        if case == "python-start":
            script = PYTHON_START.format(str(self.workspace.model), self.threads, END_TO_END_PROMPT)
            return Result(run_process([self.python, "-c", script]).seconds)
        requests, replies = self.process.stdin, self.process.stdout
        assert requests and replies
        print(case, file=requests, flush=True)
        if reply := replies.readline():
            return Result(**json.loads(reply))
        raise BenchmarkError(
            " ".join(self.stderr_path.read_text().strip().splitlines()[-3:]) or "the worker exited with no output"
        )

    def close(self) -> None:
        if "process" in vars(self):
            self.process.kill()
            self.process.wait()
