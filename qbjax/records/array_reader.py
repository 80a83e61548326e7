"""Reading the chosen columns of a table, a dict of vectors or a matrix."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from qbjax.errors import InputError, choice, suggestion
from qbjax.records.cells import as_numbers
from qbjax.records.columns import find_signals, index_in, matches, require_few_rows
from qbjax.records.options import ReadOptions
from qbjax.records.side_columns import side_columns
from qbjax.records.table import Table


class _NamedColumns(NamedTuple):
    """The columns of a table in memory, whatever form it came in."""

    names: list[str]
    """The name of each column, which is empty if it has none."""
    columns: list[Any]
    beside: tuple[tuple[str, Any], ...] = ()
    """The named vectors outside the table that may be its time: an index, or the vectors beside a matrix."""


def is_table(data: Any) -> bool:
    """Whether `data` is a whole table, as against one row or one column of a table."""
    if isinstance(data, np.ndarray):
        return data.ndim == 2 or bool(data.ndim and data.dtype.names)
    return isinstance(data, pd.DataFrame) or _is_arrow_table(data)


def read_arrays(data: Any, reading: ReadOptions) -> Table:
    """Pick the signals, and the columns that may give their time or run, from data in memory or `load_arrays`."""
    names, columns, beside = _columns_of(data, reading)
    signal_indices = find_signals(reading.signals, names, len(columns))
    lengths = {len(columns[index]) for index in signal_indices}
    if len(lengths) > 1:
        raise InputError(f"the chosen columns have different lengths, {sorted(lengths)}; they must be sampled together")
    rows = lengths.pop()
    require_few_rows(rows)
    signals = [_as_series(columns[index]) for index in signal_indices]
    if any(signal.dtype.kind in "cmM" for signal in signals):
        raise InputError("a chosen column holds complex numbers or times; choose columns of real numbers")

    names = names + [name for name, _ in beside]
    columns = columns + [vector for _, vector in beside]

    def is_of_this_record(name: str, column: Any) -> bool:
        """Whether a vector has the signals' length and, if it lies in a group of the file, the output does too.

        A second raster of dSPACE, for instance, has another length.
        """
        group = name.rpartition("/")[0] + "/" if name.startswith("/") else ""
        return len(column) == rows and (not names[signal_indices[0]] or names[signal_indices[0]].startswith(group))

    offered = [
        name if len(vector) == rows or matches(str(reading.time), [name]) else "other"
        for name, vector in zip(names, columns, strict=True)
    ]
    side = side_columns(offered, len(columns), signal_indices, reading)
    if reading.time is not None and side.time_candidates and len(columns[side.time_candidates[0]]) != rows:
        length = len(columns[side.time_candidates[0]])
        raise InputError(f"{reading.time!r} has {length:,} values for {rows:,} samples; give another --time")
    usable = [
        index
        for index in side.time_candidates
        if is_of_this_record(names[index], columns[index]) or reading.time is not None
    ]
    side = side._replace(time_candidates=[index for index in usable if columns[index].dtype.kind != "c"])
    return Table(
        values=np.stack(list(map(as_numbers, signals))),
        beside=side.map(lambda index: _as_series(columns[index]).rename(names[index])),
        lines=None,
        notes=[],
        headers=[names[index] for index in signal_indices],
    )


def _is_arrow_table(data: Any) -> bool:
    return hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns")


def _columns_of(data: Any, reading: ReadOptions) -> _NamedColumns:
    """Split any supported kind of data into columns. `reading.variable` picks one matrix out of a dict."""
    if isinstance(data, pd.Series):
        data = data.to_frame("" if data.name is None else data.name)
    elif _is_arrow_table(data) and not isinstance(data, pd.DataFrame):
        data = pa.table(data).to_pandas()
    if isinstance(data, pd.DataFrame):
        index = () if isinstance(data.index, pd.MultiIndex) else ((str(data.index.name or "index"), data.index),)
        return _NamedColumns([str(name) for name in data.columns], [column for _, column in data.items()], index)
    if isinstance(data, Mapping):
        return _columns_among({str(name): _as_array(value) for name, value in data.items()}, reading)
    array = _as_array(data)
    if array is None:
        raise InputError("the data's rows differ in length; give vectors, or one matrix")
    if not isinstance(array, np.ndarray):
        return _NamedColumns([""], [array])
    if array.dtype.names:
        return _NamedColumns(list(array.dtype.names), [array[name].ravel() for name in array.dtype.names])
    if array.ndim not in (1, 2):
        raise InputError(f"the data have shape {array.shape}; give vectors, or one matrix")
    # A record is longer than it is wide, whichever way it was saved.
    matrix = np.atleast_2d(array)
    columns = list(matrix.T if len(matrix) >= matrix.shape[1] else matrix)
    return _NamedColumns([""] * len(columns), columns)


def _columns_among(variables: dict[str, Any], reading: ReadOptions) -> _NamedColumns:
    """Return the columns of a dict of arrays: its vectors if the signals are named, or else those of one matrix."""
    variable = reading.variable
    arrays = {
        name: array.squeeze() if isinstance(array, np.ndarray) else array
        for name, array in variables.items()
        if array is not None
    }
    vectors = {name: array for name, array in arrays.items() if array.ndim == 1}
    matrices = [name for name, array in arrays.items() if array.ndim == 2]
    are_named = [index_in(column) is None or matches(column, list(vectors)) for column in reading.signals]
    if variable is None and all(are_named):
        if any(matches(column, matrices) for column in reading.signals) or not vectors:
            raise InputError(f"its matrices are {matrices}; give --variable NAME, and columns by index from 0")
        absent = [column for column in reading.signals if not matches(column, list(vectors))]
        if matrices and absent:
            raise InputError(
                f"there is no vector {absent[0]!r}; {suggestion(absent[0], vectors)}. Or give one of the matrices "
                f"{matrices} as --variable, and columns by index from 0"
            )
        return _NamedColumns(list(vectors), list(vectors.values()))
    if variable is None and len(matrices or vectors) != 1:
        raise InputError(f"it holds {list(arrays)}; give vectors by name, or a matrix by --variable NAME")
    candidates = (
        [list(arrays)[index] for index in matches(variable, list(arrays))] if variable else [*(matrices or vectors)]
    )
    chosen = candidates[0] if len(candidates) == 1 else choice("variable", variable, arrays)
    beside = tuple((name, vector) for name, vector in vectors.items() if name != chosen)
    return _columns_of(arrays[chosen], reading)._replace(beside=beside)


def _as_array(value: Any) -> Any:
    """Convert to an array or a Series, keeping the mask or the nulls that mark gaps. Returns None if it is ragged."""
    if isinstance(value, pa.Array | pa.ChunkedArray):
        return value.to_pandas()
    if isinstance(value, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return pd.Series(value)
    try:
        has_masks = isinstance(value, list | tuple) and any(map(np.ma.isMaskedArray, value))
        array = np.ma.asarray(value) if has_masks else np.asanyarray(value)
    except ValueError:
        return None
    return array if np.ma.isMaskedArray(array) else np.asarray(array)


def _as_series(column: Any) -> pd.Series:
    """Convert a column to a Series that is indexed from 0, in native byte order, with masked values missing."""
    if not isinstance(column, np.ndarray):
        return pd.Series(column).reset_index(drop=True)
    plain = np.ma.getdata(column)
    return pd.Series(plain.astype(plain.dtype.newbyteorder("="))).mask(np.ma.getmaskarray(column))
