"""Inputs that are read on demand: Arrow tables, Parquet files, Hugging Face data sets and iterators."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from ._core import Error
from .tables import check_unique_columns, serialize_records

BATCH_SIZE = 64


class InputStream:
    """The function that to_item_reader in convert.cpp calls for each batch of records or documents."""

    def __init__(self, open_items: Callable[[], Iterable[Any]], *, has_records: bool, can_rewind: bool) -> None:
        self.open_items = open_items
        self.has_records = has_records
        self.can_rewind = can_rewind
        self.items: Iterator[Any] = iter(())
        self.error: Exception | None = None
        # Runs a function on the thread that owns the input. An iterator over a database cursor needs that.
        self.call_on_owner: Callable[[Callable[[], list[Any]]], list[Any]] = lambda function: function()

    def __call__(self, first_index: int) -> list[Any] | None:
        """Returns None once the items before `error` have been read."""
        items = [] if self.error else self.call_on_owner(lambda: self.read_batch(first_index))
        return None if self.error and not items else items

    def read_batch(self, first_index: int) -> list[Any]:
        batch = []
        try:
            if first_index == 0:
                self.items = iter(self.open_items())
            # Each item is copied before the next is read, because a generator may reuse one object.
            for line, item in enumerate(islice(self.items, BATCH_SIZE), first_index + 1):
                batch.append(self.convert_item(item, line))
        except Exception as error:
            self.error = error
        return batch

    def convert_item(self, item: Any, line: int) -> Any:
        if self.has_records:
            return serialize_records([check_record(item, line).items()])[0]
        item = item.tolist() if hasattr(item, "tolist") else item
        if not isinstance(item, str | list | tuple):
            raise Error(f"document {line} is neither a string nor a list of token ids")
        return item if isinstance(item, str) else list(item)


def check_record(record: Any, line: int) -> Mapping[Any, Any]:
    if not isinstance(record, Mapping):
        raise Error(f"record {line} must be a mapping like the first, not {record!r:.80}")
    return record


def _import_pyarrow() -> Any:
    try:
        import pyarrow.parquet
    except ImportError:
        raise Error("Parquet files and Arrow tables need pyarrow; install it with: pip install pyarrow") from None
    return pyarrow


def _iterate_rows(batches: Iterable[Any]) -> Iterator[dict[str, Any]]:
    for batch in batches:
        check_unique_columns(batch.schema.names)
        for first in range(0, len(batch), BATCH_SIZE):
            yield from batch.slice(first, BATCH_SIZE).to_pylist()


def _read_parquet(path: str) -> Iterator[dict[str, Any]]:
    pyarrow = _import_pyarrow()
    try:
        with pyarrow.OSFile(path) as file:  # A plain string could also be read as a URL.
            yield from _iterate_rows(pyarrow.parquet.ParquetFile(file).iter_batches(BATCH_SIZE))
    except (OSError, pyarrow.ArrowException) as error:
        raise Error(f"cannot read {path}: {error}") from None


def open_parquet(path: Any) -> InputStream | None:
    """Returns None unless `path` names a Parquet file."""
    if not isinstance(path, str | os.PathLike) or not os.fsdecode(path).lower().endswith(".parquet"):
        return None
    return InputStream(lambda: _read_parquet(os.fsdecode(path)), has_records=True, can_rewind=True)


def open_table(value: Any) -> InputStream | None:
    """Returns None unless `value` is a Hugging Face data set, or a table with Arrow's stream interface."""
    if hasattr(value, "with_format") and isinstance(value, Mapping):
        raise Error(f"the input has the splits {', '.join(map(str, value))}; pass one of them")
    if hasattr(value, "with_format"):
        return InputStream(lambda: value.with_format(None), has_records=True, can_rewind=hasattr(value, "__len__"))
    if hasattr(value, "__arrow_c_stream__") and hasattr(value, "schema") and not hasattr(value, "iloc"):
        read_batches = _import_pyarrow().RecordBatchReader.from_stream
        return InputStream(
            lambda: _iterate_rows(read_batches(value)), has_records=True, can_rewind=hasattr(value, "__len__")
        )
    return None
