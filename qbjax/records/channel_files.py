"""HDF5 and TDMS files, whose channels lie in groups. Each is named by its path, such as /run 1/force."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from qbjax.errors import InputError
from qbjax.records.columns import MOST_FILE_BYTES, matches
from qbjax.records.options import ReadOptions
from qbjax.records.rates import Timing, require_one_timing

_RATE_OR_STEP = re.compile(
    r"(?P<rate>fs|(sampl\w+[ _]?)?rate|sampl\w+[ _]?freq\w*)|dt|ts|\w*(increment|interval)", re.I
)


def hdf5_datasets(path: Path, reading: ReadOptions) -> dict[str, Any]:
    """Return the vectors, matrices and fields of tables in an HDF5 file, by path. Images and text are passed over.

    Raises if the attributes of the chosen signals state different sampling rates.
    """
    with _needing("hdf5"):
        import h5py

    datasets: dict[str, Any] = {}

    def collect(name: str, item: Any) -> None:
        is_numeric = isinstance(item, h5py.Dataset) and (item.dtype.kind in "biufc" or item.dtype.names)
        if is_numeric and 1 <= sum(length > 1 for length in item.shape or ()) <= 2:
            datasets[f"/{name}"] = item

    with h5py.File(path, "r") as file:
        file.visititems(collect)
        if sum(dataset.nbytes for dataset in datasets.values()) > MOST_FILE_BYTES:
            raise InputError(f"its datasets unpack to over {MOST_FILE_BYTES:,} bytes; save the signals on their own")
        stated = {name: _stated_step(datasets[name]) for name in _chosen(list(datasets), reading)}
        require_one_timing({name: Timing(0, step) for name, step in stated.items() if step})
        return dict(pair for name, dataset in datasets.items() for pair in _fields(name, dataset[()]))


def tdms_channels(path: Path, reading: ReadOptions) -> dict[str, Any]:
    """Return the channels of a TDMS file by path, with their scaling applied.

    Raises unless the chosen ones were sampled together, as far as their properties say.
    """
    with _needing("tdms"):
        from nptdms import TdmsFile

    groups = TdmsFile.read(path).groups()
    channels = {
        f"/{group.name}/{channel.name}": channel for group in groups for channel in group.channels() if len(channel)
    }
    chosen = _chosen(list(channels), reading)
    waveforms = {name: channels[name].properties for name in chosen if "wf_increment" in channels[name].properties}
    starts = [waveform["wf_start_time"] for waveform in waveforms.values() if "wf_start_time" in waveform]

    def timing(properties: dict[str, Any]) -> Timing:
        delay = (properties["wf_start_time"] - starts[0]) / np.timedelta64(1, "s") if len(starts) == len(chosen) else 0
        return Timing(delay + properties.get("wf_start_offset", 0.0), properties["wf_increment"])

    require_one_timing({name: timing(properties) for name, properties in waveforms.items()})
    return {name: channel[:] for name, channel in channels.items()}


def _chosen(names: list[str], reading: ReadOptions) -> list[str]:
    """Return the names that the signals match without ambiguity.

    A signal that matches none, or several, gets its error later, when the columns are chosen.
    """
    matched = [matches(column, names) for column in reading.signals]
    return [names[indices[0]] for indices in matched if len(indices) == 1]


def _stated_step(dataset: Any) -> float | None:
    """Return the sampling step that a dataset's attributes state, or None.

    HDF5 has no standard attribute for it, so common names are tried.
    """
    for key, value in dataset.attrs.items():
        match = _RATE_OR_STEP.fullmatch(key)
        if match and isinstance(value, np.number) and value > 0:
            return 1 / float(value) if match["rate"] else float(value)
    return None


def _fields(name: str, array: Any) -> list[tuple[str, Any]]:
    """Return a structured array as a named array for each field, and any other array as it is, under `name`."""
    return [(f"{name}/{field}", array[field]) for field in array.dtype.names] if array.dtype.names else [(name, array)]


@contextmanager
def _needing(extra: str) -> Iterator[None]:
    """Turn a failed import within the block into advice to install qbjax with this extra."""
    try:
        yield
    except ImportError as error:
        raise InputError(f"reading it needs {error.name}; install qbjax with its extra [{extra}]") from None
