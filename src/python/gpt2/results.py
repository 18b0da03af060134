"""Results: the CLI's JSON as attributes, its table for pandas, and its HTML report for notebooks."""

from __future__ import annotations

import os
from itertools import groupby
from typing import TYPE_CHECKING, Any

from . import _core
from .tables import RecordSource, Table, build_frame

if TYPE_CHECKING:
    import pandas
    from numpy.typing import NDArray


class Record(dict[str, Any]):
    """A JSON object inside a result. Its keys are also attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


class _PickledReport:
    """A picklable snapshot of a _core.Report. It omits the formats that would repeat large arrays."""

    def __init__(self, report: _core.Report) -> None:
        self.fields = {key: report.get_value(key) for key in report.list_keys()}
        self.text = report.to_text()
        self.is_interleaved = report.is_interleaved
        self.table = None if "values" in self.fields and "indices" not in self.fields else report.to_table()

    def list_keys(self) -> list[str]:
        return list(self.fields)

    def get_value(self, key: str) -> Any:
        return self.fields[key]

    def to_text(self) -> str:
        return self.text

    def to_table(self) -> Any:
        if self.table is None:
            raise _core.Error("a pickled result with `values` has no table; call to_pandas() before pickling")
        return self.table

    def to_json(self) -> str:
        raise _core.Error("a pickled result has no JSON; call to_json() before pickling")


class Result:
    """One result. It has an attribute for each key of the command's JSON, and its arrays are NumPy arrays.

    Where JSON has null, a float array has NaN and an integer array has -1.
    """

    def __init__(
        self, report: Any, handle: _core.ModelHandle | None = None, source: RecordSource | None = None
    ) -> None:
        self._report = report
        self._handle = handle
        self._source = source

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        try:
            value = self.__dict__[name] = self._report.get_value(name)
        except KeyError:
            keys = ", ".join(self._report.list_keys())
            raise AttributeError(f"this result has no attribute '{name}'; it has {keys}") from None
        return value

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._report.list_keys()]

    def __repr__(self) -> str:
        return str(self._report.to_text()).removesuffix("\n")

    def __reduce__(self) -> tuple[Any, ...]:
        report = _PickledReport(self._report) if self._handle else self._report
        source = self._source.extract_subset(Table(report).get_lines()) if self._source and report.table else None
        return Result, (report, None, source)

    def to_dict(self) -> dict[str, Any]:
        """All attributes, by name."""
        return {key: getattr(self, key) for key in self._report.list_keys()}

    def to_json(self) -> str:
        """The line that the command prints with --json."""
        return str(self._report.to_json())

    def to_pandas(self) -> pandas.DataFrame:
        """The table that the command writes."""
        return Results([self]).to_pandas()

    def to_html(self) -> str:
        """The report that the command writes with --html."""
        return Results([self]).to_html()

    def _repr_html_(self) -> str | None:
        return Results([self])._repr_html_()


class Atlas(Result):
    """Every neuron's statistics and max-activating examples on a corpus. Save it, or pass it as `atlas=`."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the file that `gpt2 scan` writes."""
        self._report.save_atlas(path)

    def __fspath__(self) -> str:
        if "_directory" not in self.__dict__:
            import tempfile

            directory = tempfile.TemporaryDirectory()
            self.save(os.path.join(directory.name, "atlas.jsonl"))
            self._directory = directory
        return os.path.join(self._directory.name, "atlas.jsonl")

    def __reduce__(self) -> tuple[Any, ...]:
        raise _core.Error("an atlas cannot be pickled; save it, and pass its path")

    def _repr_html_(self) -> None:
        """Its HTML report is tens of megabytes, which is too large to embed in a notebook."""


class Results(list[Result]):
    """The results of a batch, in input order."""

    def __getitem__(self, index: Any) -> Any:
        return Results(super().__getitem__(index)) if isinstance(index, slice) else super().__getitem__(index)

    @property
    def values(self) -> NDArray[Any]:
        """The results' `values`, concatenated along the first axis. With `group`, the rows are in the input's order."""
        return self._concatenate("values")

    @property
    def indices(self) -> NDArray[Any]:
        """The results' top-k `indices`, concatenated like `values`."""
        return self._concatenate("indices")

    def _concatenate(self, name: str) -> NDArray[Any]:
        import numpy

        if not self:
            raise _core.Error(f"there are no results, so {name} has no shape")
        arrays = [getattr(result, name) for result in self]
        if len(shapes := {array.shape[1:] for array in arrays}) != 1:
            raise _core.Error(f"{name} needs results whose rows have one shape, but their shapes are {sorted(shapes)}")
        concatenated = numpy.concatenate(arrays)
        if not any(result._report.is_interleaved for result in self):
            return concatenated
        return concatenated[numpy.concatenate([result.words["line"] for result in self]).argsort(kind="stable")]

    @property
    def accuracy(self) -> float:
        """The fraction of questions whose best choice is their answer."""
        return _core.compute_accuracy(sum(result.correct for result in self), len(self))[0]

    @property
    def standard_error(self) -> float:
        """The standard error of the accuracy."""
        return _core.compute_accuracy(sum(result.correct for result in self), len(self))[1]

    def to_pandas(self) -> pandas.DataFrame:
        """One table for all results.

        Each row has the index label of its row in an input data frame. Passthrough columns keep the dtypes of a data
        frame and the types of records; those of a file are strings, as they were spelled.
        """
        import pandas

        frames = [
            build_frame([Table(result._report) for result in results], source)
            for source, results in groupby(self, lambda result: result._source)
        ]
        if len(frames) <= 1:
            return frames[0] if frames else pandas.DataFrame()
        has_index = all(result._source and result._source.is_frame for result in self)
        return pandas.concat(frames, ignore_index=not has_index)

    def to_html(self) -> str:
        """One HTML report for all results. Only activations have one for several documents."""
        if not self or self[0]._handle is None or not all(result._handle for result in self):
            raise _core.Error("an empty list or a pickled result has no HTML report")
        return str(self[0]._handle.render_html([result._report for result in self]))

    def _repr_html_(self) -> str | None:
        import html

        try:
            document = html.escape(self.to_html())
        except _core.Error:
            return None
        style = "width:100%;height:640px;border:0;resize:vertical"
        return f'<iframe sandbox="allow-scripts allow-downloads" style="{style}" srcdoc="{document}"></iframe>'
