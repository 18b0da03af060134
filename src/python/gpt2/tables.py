"""Records and data frames as input, and result tables as data frames."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from ._core import Error

if TYPE_CHECKING:
    import pandas


class Table:
    """A result's table. `numbers` holds the last columns of a wide table, for all rows."""

    def __init__(self, report: Any) -> None:
        self.columns, self.rows, self.numbers, self.passthrough_indices, self.is_interleaved = report.to_table()

    def get_lines(self) -> list[int]:
        """The input record of each row. A table that aggregates over records has none."""
        return [row[0] for row in self.rows] if self.columns[:1] == ["line"] else []


class RecordSource:
    """A call's input, as a data frame or a list of dicts. It supplies the index and passthrough columns of results."""

    def __init__(self, records: Any, lines: Iterable[int] | None = None) -> None:
        self.records = records
        self.is_frame = not isinstance(records, list)
        self.position_by_line = None if lines is None else {line: position for position, line in enumerate(lines)}

    def serialize_fields(self) -> list[list[tuple[str, str, bool]]]:
        if not self.is_frame:
            return serialize_records(record.items() for record in self.records)
        names = [str(name) for name in self.records.columns]
        check_unique_columns(names)
        rows = self.records.astype(object).where(self.records.notna(), None).to_numpy().tolist()
        return serialize_records(zip(names, row, strict=True) for row in rows)

    def select_records(self, lines: list[int]) -> Any:
        positions = [self.position_by_line[line] if self.position_by_line else line - 1 for line in lines]
        return self.records.iloc[positions] if self.is_frame else [self.records[position] for position in positions]

    def extract_subset(self, lines: list[int]) -> RecordSource:
        """A source with only these records, so that a pickled result does not hold the whole input."""
        unique_lines = sorted(set(lines))
        return RecordSource(self.select_records(unique_lines), unique_lines)

    def select_frame(self, lines: list[int]) -> pandas.DataFrame:
        """One row for each of `lines`, with strings as column names."""
        import pandas

        records = self.select_records(lines)
        if self.is_frame:
            return records.set_axis([str(name) for name in records.columns], axis=1)
        columns = {}
        for name in dict.fromkeys(name for record in records for name in record):
            values = [record.get(name) for record in records]
            # With a missing value, pandas would convert integers to float64 and lose digits.
            is_nullable = {type(value) for value in values} in ({int, type(None)}, {bool, type(None)})
            columns[str(name)] = pandas.array(values) if is_nullable else pandas.Series(values)
        return pandas.DataFrame(columns)


def check_unique_columns(names: list[str]) -> None:
    if len(set(names)) < len(names):
        raise Error(f"the input's column names must be unique: {names}")


def serialize_records(records: Iterable[Iterable[tuple[Any, Any]]]) -> list[list[tuple[str, str, bool]]]:
    """Returns (name, value, is_text) for each field of each record. A value that is not text is JSON."""
    import json

    encode_json = json.JSONEncoder(separators=(",", ":"), default=_to_json_value).encode

    def serialize_field(name: Any, value: Any) -> tuple[str, str, bool]:
        if not (value is None or isinstance(value, str | int | float | list | tuple | dict)):
            value = _to_json_value(value)
        return (str(name), value, True) if isinstance(value, str) else (str(name), encode_json(value), False)

    return [[serialize_field(name, value) for name, value in record] for record in records]


def _to_json_value(value: Any) -> Any:
    if isinstance(value, bytes):  # Arrow's binary columns hold UTF-8 text, or data such as images.
        try:
            return value.decode()
        except UnicodeDecodeError:
            return {"hex": value.hex()}
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _deduplicate_names(names: list[str]) -> list[str]:
    """An input column may have a result column's name. It becomes "line.1", as in pandas.read_csv."""
    unique_names: dict[str, None] = {}
    for name in names:
        unique_name, suffix = name, 0
        while unique_name in unique_names:
            suffix += 1
            unique_name = f"{name}.{suffix}"
        unique_names[unique_name] = None
    return list(unique_names)


def build_frame(tables: list[Table], source: RecordSource | None) -> pandas.DataFrame:
    """Concatenates the tables of one call."""
    import numpy
    import pandas

    rows: list[dict[str, Any]] = []
    passthrough_names = {}  # Maps a column of the result to a field of the input.
    for table in tables:
        names = _deduplicate_names(table.columns)
        rows += (dict(zip(names, row, strict=False)) for row in table.rows)
        passthrough_names.update({names[index]: table.columns[index] for index in table.passthrough_indices})
    frame = pandas.DataFrame(rows)
    if wide_tables := [table for table in tables if table.numbers.size]:
        values = numpy.concatenate([table.numbers.ravel() for table in wide_tables]).reshape(len(frame), -1)
        names = _deduplicate_names(wide_tables[0].columns)[-values.shape[1] :]
        frame = pandas.concat([frame, pandas.DataFrame(values, columns=names)], axis=1)
    if any(table.is_interleaved for table in tables):  # Each table has the rows of one group.
        frame = frame.sort_values("line", kind="stable", ignore_index=True)
    if source and any(table.get_lines() for table in tables):
        records = source.select_frame(frame["line"].tolist())
        for name, field in passthrough_names.items():
            if field in records:
                frame[name] = records[field].reset_index(drop=True)
        if source.is_frame:
            frame.index = records.index
    return frame
