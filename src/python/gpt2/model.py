"""`load`, and Model with a method for each command."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable, Generator
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from . import _core
from .arguments import Arguments
from .declarations import ITERATOR_METHODS, get_declaration
from .results import Atlas, Record, Result, Results

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from ._methods import CommandMethods as _Base
else:
    _Base = object

__all__ = ["Model", "load"]


def _print_progress(done: int, total: int) -> None:
    print(f"\r{done:,} of {total:,}" if total else f"\r{done:,}", end="\n" if done == total else "", file=sys.stderr)


def _print_notice(message: str) -> None:
    print(f"gpt2: {message}", file=sys.stderr, flush=True)


def _get_progress_callback(arguments: Arguments) -> Callable[[int, int], object] | None:
    if arguments.progress is None or arguments.progress is False:
        return None
    callback = _print_progress if arguments.progress is True else arguments.progress
    return lambda done, total: callback(done, total or arguments.document_count)


def _open_handle(args: tuple[Any, ...], kwargs: dict[str, Any]) -> _core.ModelHandle:
    arguments = Arguments(get_declaration("load"), args, dict(kwargs))
    on_progress = _get_progress_callback(arguments)
    announced_files = set()

    def on_download(file: str, done: int, total: int) -> None:
        if file not in announced_files and arguments.progress is not False:
            announced_files.add(file)
            _print_notice(f"downloading {file}" + (f" ({total / 1e6:,.1f} MB)" if total else ""))
        if on_progress:
            on_progress(done, total)

    return _core.ModelHandle(arguments.option_values, on_download, _print_notice)


def _resolve_name(name: str | bytes | os.PathLike[str]) -> str:
    """Returns a Hub id, or a path that is valid in any working directory."""
    return os.fsdecode(os.path.abspath(name) if os.path.exists(name) else name)


@lru_cache(maxsize=4)
def _reopen_handle(
    name: str, options: tuple[tuple[str, Any], ...], load_id: str, fingerprint: str
) -> _core.ModelHandle:
    """A worker that receives a model with every task loads it once for each `load` in the parent."""
    handle = _open_handle((name,), dict(options))
    if handle.get_fingerprint() != fingerprint:
        raise _core.Error(f"the checkpoint {name} has changed since the pickled model was loaded; load it again")
    return handle


class Model(_Base):
    """A GPT-2 model, from `load`. Each method is the command of that name, and each keyword is one of its options.

    A string or a list of token ids gives a Result. A list of those, a list of dicts, a table or `file=` gives
    Results. Threads may share a model; their calls are serialized. A model pickles by reference to its checkpoint.
    """

    _fingerprint: str | None = None  # Set in an unpickled model.

    def __init__(self, handle: _core.ModelHandle, options: dict[str, Any]) -> None:
        self._handle = handle
        self._name = _resolve_name(handle.get_name())
        self._options = tuple(
            (key, _resolve_name(value) if key in ("adapter", "tokenizer") else value)
            for key, value in options.items()
            if key not in ("model", "progress") and value is not None
        )
        self._load_id = os.urandom(8).hex()

    @cached_property
    def _handle(self) -> _core.ModelHandle:
        """An unpickled model loads on first use, because an error during unpickling hangs a multiprocessing.Pool."""
        return _reopen_handle(self._name, self._options, self._load_id, self._fingerprint)

    def __getstate__(self) -> dict[str, Any]:
        fingerprint = self._fingerprint or self._handle.get_fingerprint()
        return {"_name": self._name, "_options": self._options, "_load_id": self._load_id, "_fingerprint": fingerprint}

    def __repr__(self) -> str:
        return f"gpt2.load({', '.join([repr(self._name), *(f'{key}={value!r}' for key, value in self._options)])})"

    @property
    def config(self) -> Record:
        """The model's sizes (layers, heads, width, neurons, context and vocabulary) and its end_tokens."""
        return self._handle.get_config()

    def weight(self, name: str) -> NDArray[np.float32]:
        """A read-only copy of a tensor, such as "h.9.mlp.c_proj.weight". A block's matrices are [inputs, outputs]."""
        values = self._handle.get_weight(name)
        values.flags.writeable = False  # A write could not reach the model.
        return values

    def _run_command(
        self,
        name: str,
        arguments: Arguments,
        poll: Callable[[], None] | None = None,
        on_report: Callable[[_core.Report], None] | None = None,
    ) -> tuple[list[_core.Report], bool, list[str]]:
        """Returns the reports, unless `on_report` receives them, whether they are a batch, and the warnings."""
        progress = _get_progress_callback(arguments)
        try:
            result = self._handle.run_command(
                _core.COMMANDS[name][0], arguments.option_values, progress, poll, on_report
            )
        except _core.Error as error:
            raise next((stream.error for stream in arguments.streams if stream.error), error) from None
        if result[0]:
            arguments.check_hooks_were_called(name)
        return result

    def _build_result(self, name: str, arguments: Arguments, reports: list[_core.Report], is_batch: bool) -> Any:
        def convert_reports(selected: list[_core.Report]) -> Any:
            if name == "logits":
                arrays = [report.get_value("logits") for report in selected]
                return arrays if is_batch else arrays[0]
            results = Results(
                (Atlas if name == "scan" else Result)(report, self._handle, arguments.record_source)
                for report in selected
            )
            return results if is_batch else results[0]

        if sites := arguments.site_list:
            return {site: convert_reports(reports[index :: len(sites)]) for index, site in enumerate(sites)}
        return convert_reports(reports)

    def _iterate_results(self, name: str, arguments: Arguments) -> Generator[Any, None, None]:
        from .streaming import Channel, iterate_items

        def run_command(channel: Channel) -> list[str]:
            reports: list[_core.Report] = []

            def on_report(report: _core.Report) -> None:
                arguments.check_hooks_were_called(name)
                reports.append(report)
                if len(reports) >= len(arguments.site_list):
                    channel.emit(self._build_result(name, arguments, reports, is_batch=False))
                    reports.clear()

            for stream in arguments.streams:
                stream.call_on_owner = channel.call
            if arguments.logits_processor:
                arguments.logits_processor.call_on_owner = channel.call
            if name == "generate":
                arguments.option_values.append((get_declaration(name).options["on_text"].index, channel.emit))
                return self._run_command(name, arguments, channel.raise_if_cancelled)[2]
            return self._run_command(name, arguments, channel.raise_if_cancelled, on_report)[2]

        for message in (yield from iterate_items(run_command)):
            warnings.warn(message, stacklevel=2)


def _create_method(name: str) -> Any:
    declaration = get_declaration(name)

    def call_command(self: Model, /, *args: Any, **kwargs: Any) -> Any:
        if "choices" in kwargs and not args and all(kwargs.get(key) is None for key in ("text", "file", "ids")):
            kwargs["text"] = ""  # Literal choices without a context. The CLI would read stdin.
        arguments = Arguments(declaration, args, kwargs)
        if name in ITERATOR_METHODS:
            return self._iterate_results(ITERATOR_METHODS[name][0], arguments)
        reports, is_batch, messages = self._run_command(name, arguments)
        for message in messages:
            warnings.warn(message, stacklevel=2)
        return self._build_result(name, arguments, reports, is_batch)

    return declaration.apply_signature(call_command)


class _LazyMethod:
    """Replaces itself with a method on first access, so that importing the package compiles no signatures."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, instance: Model | None, owner: type[Model] | None = None) -> Any:
        method = _create_method(self.name)
        setattr(Model, self.name, method)
        return method.__get__(instance, owner)


for _name in (*_core.COMMANDS, *ITERATOR_METHODS):
    setattr(Model, _name, _LazyMethod(_name))

if TYPE_CHECKING:
    from ._methods import load
else:

    @get_declaration("load").apply_signature
    def load(*args, **kwargs):
        return Model(_open_handle(args, kwargs), kwargs)
