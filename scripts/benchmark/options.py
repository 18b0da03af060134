"""Command-line options that the benchmark scripts share."""

import argparse
import os
from collections.abc import Callable, Collection
from pathlib import Path

from catalog import SCRIPT_DIRECTORY

BUILD_DIRECTORY = SCRIPT_DIRECTORY.parent.parent / "build"


def make_list_parser(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        if unknown := [name for name in text.split(",") if name not in choices]:
            raise argparse.ArgumentTypeError(f"unknown: {', '.join(unknown)}; choose from {', '.join(choices)}")
        return text.split(",")

    return parse


def add_engine_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", default="openai-community/gpt2", help="a directory or a Hub id (%(default)s)")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)), help="for every engine (%(default)s)")
    add("--binary", type=Path, default=BUILD_DIRECTORY / "gpt2", help="the gpt2 executable (build/gpt2)")


def add_workspace_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--workspace", type=Path, default=BUILD_DIRECTORY / "baselines", help="needs up to 20 GB (build/baselines)"
    )
