"""Opening files of arrays, with each signal under the name that its own program gives it."""

import warnings
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from qbjax.errors import InputError
from qbjax.records.channel_files import hdf5_datasets, tdms_channels
from qbjax.records.options import ReadOptions

_CHANNEL_READERS = {".h5": hdf5_datasets, ".hdf5": hdf5_datasets, ".hdf": hdf5_datasets, ".tdms": tdms_channels}
ARRAY_ENDINGS = (".mat", ".npy", ".npz", ".parquet", *_CHANNEL_READERS)

_OBJECT = np.uint32(0xDD000000)
"""In a MATLAB v7.3 file, an object such as a datetime or a table is a few integers that start with this one."""


def load_arrays(path: Path, reading: ReadOptions) -> Any:
    """Load a binary file as something that `read_arrays` takes: an array, a DataFrame, or a dict of arrays."""
    from scipy.io.matlab import MatReadError

    damage = (ValueError, TypeError, LookupError, EOFError, OSError, MatReadError, zipfile.BadZipFile, zlib.error)
    try:
        if reader := _CHANNEL_READERS.get(path.suffix.lower()):
            return reader(path, reading)
        if path.suffix.lower() == ".mat":
            return _matlab_variables(path)
        if path.suffix.lower() == ".parquet":
            return pd.read_parquet(path)
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except InputError:
        raise
    except damage as error:
        raise InputError(f"it is no sound {path.suffix} file of numbers ({str(error).partition('. ')[0]})") from None


def _matlab_variables(path: Path) -> dict[str, Any]:
    """Return the numeric arrays of a .mat file of any version, by name, those in structs and cells included."""
    from scipy.io.matlab import loadmat, matfile_version

    with warnings.catch_warnings(action="ignore"):  # the warnings are about objects, which are passed over
        if matfile_version(path)[0] < 2:
            variables = loadmat(path, simplify_cells=True)
        else:
            from pymatreader import read_mat

            variables = {name: _by_element(value) for name, value in read_mat(path).items()}
    signals = dict(pair for name, value in variables.items() if name[0] not in "_#" for pair in _named(name, value))
    if not signals:
        raise InputError(
            "it holds no vectors or matrices of numbers. Only MATLAB can read its tables, timeseries and other "
            "objects: save their columns as vectors"
        )
    return signals


def _by_element(value: Any) -> Any:
    """Convert pymatreader's form of a struct array, a list for each field, to SciPy's, a dict for each element."""
    if isinstance(value, list):
        return list(map(_by_element, value))
    if not isinstance(value, dict):
        return value
    fields = {name: _by_element(field) for name, field in sorted(value.items())}
    if all(isinstance(column, list) for column in fields.values()) and len(set(map(len, fields.values()))) == 1:
        return [dict(zip(fields, element, strict=True)) for element in zip(*fields.values(), strict=True)]
    return fields


def _named(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield each numeric array within `value`, under its name in MATLAB, such as run.Y(2).Data or logs{3}.

    A field that has one number in each element of a struct array becomes a vector.
    """
    if isinstance(value, np.ndarray) and value.dtype == object and value.ndim:
        value = value.ravel("F").tolist()
    if isinstance(value, dict):
        for field, element in value.items():
            yield from _named(f"{name}.{field}", element)
    elif isinstance(value, list) and value and all(isinstance(element, int | float) for element in value):
        yield name, np.array(value)
    elif isinstance(value, list):
        for field in value[0] if value and all(isinstance(element, dict) for element in value) else ():
            if all(isinstance(element.get(field), int | float) for element in value):
                yield f"{name}.{field}", np.array([element[field] for element in value])
        for position, element in enumerate(value, 1):
            yield from _named(f"{name}({position})" if isinstance(element, dict) else f"{name}{{{position}}}", element)
    elif isinstance(value, np.ndarray) and value.size > 1 and value.dtype.kind in "biufc" and value.flat[0] != _OBJECT:
        yield name, value
