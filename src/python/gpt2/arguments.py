"""Converts a call's arguments to the (option index, value) pairs that assign_options in convert.cpp reads."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice
from numbers import Integral, Real
from typing import Any, NoReturn

from ._core import Error, find_closest_name
from .declarations import Declaration, Option
from .input_streams import InputStream, check_record, open_parquet, open_table
from .tables import RecordSource


def reject_value(option: Option, value: Any) -> NoReturn:
    raise Error(f"{option.name} must be {option.format_annotation().removesuffix(' | None')}, not {value!r:.80}")


def is_integer(value: Any) -> bool:
    return type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))


def is_collection(value: Any) -> bool:
    """False for strings and zero-dimensional arrays, although they have __iter__."""
    return hasattr(value, "__iter__") and not isinstance(value, str | bytes) and getattr(value, "ndim", 1) > 0


def to_builtin(value: Any) -> Any:
    """Converts a NumPy or PyTorch array or scalar to a list or number, and any other iterable to a list."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "to_pylist"):  # A column of an Arrow table.
        return value.to_pylist()
    return list(value) if is_collection(value) and not isinstance(value, list | Mapping) else value


def to_float32(name: str, values: Any) -> Any:
    import numpy

    try:
        return numpy.ascontiguousarray(values, numpy.float32)
    except (TypeError, ValueError) as error:
        raise Error(f"{name} must be an array of numbers: {error}") from None


def format_indices(option: Option, value: Any) -> str:
    value = to_builtin(value)
    items = [to_builtin(item) for item in value] if isinstance(value, list) else [value]
    if not all(isinstance(item, str) or is_integer(item) for item in items):
        reject_value(option, value)
    return ",".join(map(str, items))


def format_scalar(option: Option, value: Any) -> str | bytes:
    """Returns the value as it is spelled on the command line."""
    is_number = option.type in ("integer", "real")
    if option.is_dtype:
        return str(getattr(value, "__name__", value)).removeprefix("torch.")
    if isinstance(value, str) and not is_number:
        return os.fsencode(value) if option.type == "path" else value
    value = to_builtin(value)
    # An integer can be a name or a label. In place of free text, it would more likely be meant as a token id.
    if is_integer(value) and (is_number or option.metavar in ("NAME", "NAMES")):
        return str(value)
    if option.type == "real" and isinstance(value, Real) and not isinstance(value, bool):
        return repr(float(value))
    if isinstance(value, os.PathLike) and (option.type == "path" or option.metavar == "MODEL"):
        return os.fsencode(value)
    reject_value(option, value)


def convert_mapping_item(option: Option, key: Any, value: Any) -> Any:
    if not isinstance(key, str) and not is_integer(key):  # The float 5.10 would become neuron 5.1.
        expected = "a token id" if option.type == "token_value" else "a string such as '9.652'"
        raise Error(f"a key of {option.name} must be {expected}, not {key!r}")
    if option.type != "steering":
        return f"{key}={to_builtin(value)}"
    if isinstance(value, str | os.PathLike):
        return os.fsencode(f"{key}={os.fspath(value)}")
    return str(key), to_float32(option.name, value)


def apply_array_function(name: str, values: Any, call_function: Callable[[], Any]) -> Any:
    """Returns the float32 result of a user's function, or `values` if it edits them in place and returns None."""
    shape = values.shape
    result = call_function()
    result = to_float32(f"the result of {name}", values if result is None else result)
    if result.shape != shape:
        raise Error(f"{name} must return None or an array of shape {shape}, not {result.shape}")
    return result


class HookAdapter:
    """Calls a user's hook, and returns the float32 array that the forward pass continues with."""

    def __init__(self, key: Any, function: Callable[[Any, Any], Any]) -> None:
        self.key = key
        self.function = function
        self.was_called = False

    def __call__(self, values: Any, positions: Any) -> Any:
        self.was_called = True
        return apply_array_function(f"the hook at {self.key!r}", values, lambda: self.function(values, positions))


class LogitsProcessorAdapter:
    """Calls a user's logits processor, and returns the float32 logits that sampling continues with."""

    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        self.function = function
        # A generator's command runs on a producer thread, and replaces this to reach the consumer's thread.
        self.call_on_owner: Callable[[Callable[[], Any]], Any] = lambda function: function()

    def __call__(self, ids: Any, logits: Any) -> Any:
        return apply_array_function(
            "logits_processor", logits, lambda: self.call_on_owner(lambda: self.function(ids, logits))
        )


class Arguments:
    """The converted arguments of one call."""

    record_source: RecordSource | None = None  # The input, if it is records or a data frame.
    logits_processor: LogitsProcessorAdapter | None = None
    document_count = 0  # The length of the input, if it is a list of strings or of token id lists.

    def __init__(self, declaration: Declaration, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.option_values: list[tuple[int, Any]] = []
        self.hooks: list[HookAdapter] = []
        self.site_list: list[str] = []  # Set if `site` is a list, which makes the result a dict.
        self.streams: list[InputStream] = []
        self.streams_iterators = declaration.name == "iter_activations"
        self.progress = kwargs.pop("progress", None)
        if not (self.progress is None or isinstance(self.progress, bool) or callable(self.progress)):
            raise Error(f"progress must be a bool or a function, not {self.progress!r:.80}")
        if len(args) > len(declaration.positional_names):
            limit = len(declaration.positional_names)
            raise TypeError(f"{declaration.name}() takes at most {limit} positional arguments, but got {len(args)}")
        for name, value in zip(declaration.positional_names, args, strict=False):
            if name in kwargs:
                raise TypeError(f"{declaration.name}() got multiple values for argument '{name}'")
            kwargs[name] = value
        for name, value in kwargs.items():  # Interventions apply in the caller's order.
            option = declaration.options.get(name)
            if option is None:
                names = [*declaration.options, "progress"]
                closest = find_closest_name(name, names)
                hint = f"did you mean '{closest}'?" if closest else f"its keywords are {', '.join(names)}"
                raise TypeError(f"{declaration.name}() got an unexpected keyword argument '{name}'; {hint}")
            if value is None:
                continue
            if option.type == "flag":
                self.assign_flag(option, value)
            else:
                items = list(self.convert_value(option, value))
                self.option_values += [(option.index, item) for item in items]
                if option.has_result_per_item and (len(items) > 1 or not isinstance(value, str)):
                    self.site_list = items

    def check_hooks_were_called(self, command: str) -> None:
        for hook in self.hooks:
            if not hook.was_called:
                raise Error(f"the hook at {hook.key!r} was never called, because {command} did not run that site")

    def assign_flag(self, option: Option, value: Any) -> None:
        if not isinstance(to_builtin(value), bool):
            reject_value(option, value)
        flag = option if value else option.negation
        if flag and flag.index >= 0:
            self.option_values.append((flag.index, ""))

    def convert_value(self, option: Option, value: Any) -> Iterable[Any]:
        """Returns one item for each time that the option is to be assigned."""
        is_path = option.is_input_source and (
            option.type in ("path", "corpus") or (option.type == "input" and not isinstance(value, str))
        )
        if is_path and (stream := open_parquet(value)):
            return [self.add_stream(stream)]
        match option.type:
            case "input" | "corpus" | "token_ids":
                return [self.convert_input(option, value)]
            case "indices":
                return [format_indices(option, value)]
            case "array":
                return [os.fsencode(value) if isinstance(value, str | os.PathLike) else to_float32(option.name, value)]
            case "hooks":
                return [self.convert_hooks(option, value)]
            case "callback":
                return [value] if callable(value) else reject_value(option, value)
            case "logits_processor":
                if not callable(value):
                    raise Error(f"{option.name} must be a function(ids, logits), not {value!r:.80}")
                self.logits_processor = LogitsProcessorAdapter(value)
                return [self.logits_processor]
            case "component_value" | "token_value" | "steering" if isinstance(value, Mapping):
                return [convert_mapping_item(option, key, item) for key, item in value.items()]
        if option.is_comma_separated and isinstance(value, str):
            return value.split(",")
        if option.is_repeated and is_collection(value) and not isinstance(value, Mapping):
            items = [format_scalar(option, item) for item in value]
            if not items and option.default:
                raise Error(f"{option.name} must have at least one item")
            return items
        return [format_scalar(option, value)]

    def add_stream(self, stream: InputStream) -> tuple[str, InputStream]:
        self.streams.append(stream)
        return "stream", stream

    def convert_input(self, option: Option, value: Any) -> Any:
        """Returns a string as on the command line, or the (kind, content) of an InputSource."""
        if isinstance(value, str):
            return os.fsencode(value) if option.type == "corpus" else value
        accepts_text = option.type != "token_ids"
        if accepts_text and isinstance(value, os.PathLike):
            return "file", os.fsencode(value)
        if accepts_text and (stream := open_table(value)):
            return self.add_stream(stream)
        if accepts_text and self.streams_iterators and isinstance(value, Iterator):
            head = list(islice(value, 1))
            value = chain(head, value)
            if head and not is_integer(head[0]):
                has_records = isinstance(head[0], Mapping)
                return self.add_stream(InputStream(lambda: value, has_records=has_records, can_rewind=False))
        if not is_collection(value):
            raise Error(
                f"the input {option.name} must be a string, token ids, a list, records or a path: {value!r:.80}"
            )
        if not (hasattr(value, "columns") and hasattr(value, "iloc")):  # Not a data frame.
            value = [value] if isinstance(value, Mapping) else to_builtin(value)
            if value and not isinstance(value[0], Mapping):
                value = [item if isinstance(item, str | int) else to_builtin(item) for item in value]
            if value and is_integer(value[0]):
                return "document", value
            if not accepts_text and not all(isinstance(item, list) for item in value):
                reject_value(option, value)
            if not value or not isinstance(value[0], Mapping):
                if option.type != "corpus":
                    self.document_count = len(value)
                return "batch", value
        if not accepts_text:
            reject_value(option, value)
        source = RecordSource(value.copy() if hasattr(value, "iloc") else copy_records(value))
        if option.type == "input":
            self.record_source = source
        return "records", source.serialize_fields()

    def convert_hooks(self, option: Option, hooks: Any) -> list[tuple[str, str | None, HookAdapter]]:
        if not isinstance(hooks, Mapping):
            reject_value(option, hooks)
        specifications = []
        for key, function in hooks.items():
            site, layers = key if isinstance(key, tuple) and len(key) == 2 else (key, None)
            if not isinstance(site, str) or not callable(function):
                raise Error(
                    f"{option.name} must map a site or (site, layer) to a function, not {key!r} to {function!r}"
                )
            self.hooks.append(HookAdapter(key, function))
            specifications.append((site, None if layers is None else format_indices(option, layers), self.hooks[-1]))
        return specifications


def copy_records(records: list[Any]) -> list[dict[Any, Any]]:
    return [dict(check_record(record, line)) for line, record in enumerate(records, 1)]
