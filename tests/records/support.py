import numpy as np

from qbjax.records.options import ReadOptions
from qbjax.records.reader import read_record

U, Y = np.random.default_rng(0).standard_normal((2, 60)).round(4)
ROWS = [f"{u},{y}" for u, y in zip(U, Y, strict=True)]


def read(path, **options):
    return read_record(path, ReadOptions(**{"output": "y", "input": ("u",)} | options))


def saved(tmp_path, text, encoding="utf-8", name="record.csv"):
    path = tmp_path / name
    path.write_bytes(text.encode(encoding))
    return path


def table(name, firsts, rows=ROWS):
    """With a column before u and y."""
    return f"{name},u,y\n" + "".join(f"{first},{row}\n" for first, row in zip(firsts, rows, strict=True))


def assert_clean(record):
    np.testing.assert_array_equal([record.inputs[0], record.y], [U, Y])
    assert record.rows_read == 60
