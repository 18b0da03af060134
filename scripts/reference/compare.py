#!/usr/bin/env python3
"""Compares the gpt2 CLI with transformers (eager attention, float32), and prints each check's max error.

    pip install -r scripts/reference/requirements.txt
    pip install --no-deps wordsprobability pandas    # Optional: the authors' corrected word surprisal.
    scripts/reference/compare.py --model distilbert/distilgpt2 --corpus book.txt

Ids must be equal, and numbers within 1e-3. The forward checks allow 1e-4 relative on top of that, or else twice
PyTorch's own error against float64. The exit status is 1 if any check fails.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

import check_edits
import check_experiments
import check_forward
import check_interpret
import check_score
import check_tokenizer
from cli_runner import CliRunner
from session import Session
from torch_model import TorchModel

ROOT = Path(__file__).resolve().parents[2]
GROUPS: dict[str, Callable[[Session, argparse.Namespace], None]] = {
    "tokenizer": lambda session, options: check_tokenizer.run_checks(session, options.corpus, options.strings),
    "forward": lambda session, _: check_forward.run_checks(session),
    "search": lambda session, _: check_forward.run_search_checks(session),
    "score": lambda session, _: check_score.run_checks(session),
    "edits": lambda session, _: check_edits.run_checks(session),
    "interpret": lambda session, _: check_interpret.run_checks(session),
    "experiments": lambda session, _: check_experiments.run_checks(session),
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="openai-community/gpt2", help="a Hub id or a directory")
    parser.add_argument("--binary", type=Path, default=ROOT / "build" / "gpt2")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS), help="the checks to run")
    parser.add_argument("--corpus", nargs="+", type=Path, default=[], help="text files for the tokenizer check")
    parser.add_argument("--strings", type=int, default=100_000, help="random strings for the tokenizer check")
    parser.add_argument("--threads", type=int, help="for gpt2 and PyTorch (default: all cores)")
    parser.add_argument("--isa", default="auto", help="the instruction set that gpt2 uses")
    parser.add_argument("--write-goldens", action="store_true", help="save PyTorch's values in tests/golden")
    options = parser.parse_args()
    if options.write_goldens and (Path(options.model).exists() or len(options.only) < len(GROUPS)):
        parser.error("--write-goldens needs a Hub id and all the checks")
    return options


def main() -> int:
    options = parse_options()
    name = str(Path(options.model).resolve()) if Path(options.model).exists() else options.model
    flags = ["--isa", options.isa]
    if options.threads:
        torch.set_num_threads(options.threads)
        flags += ["--threads", str(options.threads)]
    torch.set_grad_enabled(False)
    log: Any = transformers.logging
    log.set_verbosity_error()
    log.disable_progress_bar()

    passed = True
    with tempfile.TemporaryDirectory() as directory:
        session = Session(CliRunner(options.binary.resolve(), name, flags, Path(directory)), TorchModel(name))
        for group in options.only:
            GROUPS[group](session, options)
            passed &= session.print_results()
    if options.write_goldens:
        session.write_goldens(ROOT / "tests" / "golden" / name.rpartition("/")[2])
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
