"""Runs the gpt2 CLI as a subprocess."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np


@dataclass(frozen=True)
class CliRunner:
    binary: Path
    model: str
    options: list[str]
    directory: Path  # Temporary working directory.

    def run(self, arguments: list[str], stdin: str = "") -> bytes:
        command = [str(self.binary), *arguments, "--model", self.model, "--quiet", *self.options]
        result = subprocess.run(command, input=stdin.encode(), capture_output=True, cwd=self.directory, check=False)
        if result.returncode != 0:
            raise RuntimeError(f"gpt2 {arguments[0]} exited with {result.returncode}: {result.stderr.decode()}")
        return result.stdout

    def run_jsonl(self, arguments: list[str], stdin: str = "") -> list[Any]:
        return [json.loads(line) for line in self.run([*arguments, "--json"], stdin).splitlines()]

    def run_json(self, arguments: list[str], stdin: str = "") -> Any:
        (record,) = self.run_jsonl(arguments, stdin)
        return record

    def run_npy(self, arguments: list[str]) -> Any:
        self.run([*arguments, "-o", "dump.npy"])
        return np.load(self.directory / "dump.npy")


def format_ids_option(ids: list[int]) -> list[str]:
    return ["--ids", ",".join(map(str, ids))]


def format_jsonl(texts: list[str]) -> str:
    return "".join(json.dumps({"text": text}) + "\n" for text in texts)
