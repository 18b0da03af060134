"""Generates the type stubs of the command methods: python -m gpt2.stubgen > src/python/gpt2/_methods.pyi"""

import textwrap

from . import _core
from .declarations import ITERATOR_METHODS, get_declaration

HEADER = """\
# Generated from the option declarations by `python -m gpt2.stubgen`. Do not edit.
# fmt: off
# ruff: noqa: UP043
import os
from collections.abc import Callable, Generator, Iterable, Mapping
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .model import Model
from .results import Atlas, Result

Path: TypeAlias = str | os.PathLike[str]
Input: TypeAlias = Path | Iterable[Any]
TokenIds: TypeAlias = str | Iterable[int] | Iterable[Iterable[int]]
Indices: TypeAlias = int | str | Iterable[int | str]
ComponentValues: TypeAlias = Mapping[str, float] | str | Iterable[str]
TokenValues: TypeAlias = Mapping[int, float] | Mapping[str, float] | str | Iterable[str]
Steering: TypeAlias = Mapping[Any, ArrayLike | Path] | str | Iterable[str]
Hooks: TypeAlias = Mapping[Any, Callable[[NDArray[np.float32], NDArray[np.int64]], ArrayLike | None]]
LogitsProcessor: TypeAlias = Callable[[NDArray[np.int64], NDArray[np.float32]], ArrayLike | None]
Progress: TypeAlias = bool | Callable[[int, int], object]
"""


def format_function(name: str, indent: str) -> str:
    declaration = get_declaration(name)
    # No-break spaces keep each parameter on one line.
    parameters = ", ".join(parameter.replace(" ", "\xa0") for parameter in declaration.format_parameters())
    signature = f"def {name}({parameters})\xa0->\xa0{declaration.format_return_type().replace(' ', chr(0xA0))}:"
    lines = textwrap.fill(
        signature, 120, initial_indent=indent, break_on_hyphens=False, subsequent_indent=indent + " " * 8
    )
    return lines.replace("\xa0", " ") + f'\n{indent}    """{declaration.summary}"""\n'


def generate_stubs() -> str:
    methods = "".join(format_function(name, " " * 4) for name in (*_core.COMMANDS, *ITERATOR_METHODS))
    return f"{HEADER}\n{format_function('load', '')}\nclass CommandMethods:\n{methods}"


if __name__ == "__main__":
    print(generate_stubs(), end="")
