"""Which columns and rows to read, and how the file is written."""

from dataclasses import dataclass

from qbjax.errors import InputError, choice

Column = str | int
"""A column's name, or its index from 0."""

NO_TIME = "none"
"""The value of `time` that says to ignore any time column."""


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The options for reading a record, named as the flags of `qbjax certify`, whose `--help` describes each."""

    output: Column
    input: tuple[Column, ...] = ()
    rows: str | None = None
    decimate: int = 1
    delimiter: str | None = None
    decimal: str | None = None
    skip_rows: int | None = None
    encoding: str = "utf-8-sig"
    variable: str | None = None
    sheet: str | None = None
    time: Column | None = None
    split_at_breaks: bool | None = None
    """None splits the record at its breaks, True at every missing value too, and False nowhere."""
    missing: tuple[str, ...] = ()
    """The values that stand for no reading, each as VALUE for all signals or as COLUMN=VALUE for one."""

    def __post_init__(self) -> None:
        self.row_range()
        self.missing_values()

    @property
    def signals(self) -> list[Column]:
        """The output's column, and then each input's."""
        return [self.output, *self.input]

    def missing_values(self) -> list[list[float]]:
        """Return, for each signal, the values that stand for no reading."""
        names = [str(column).casefold() for column in self.signals]
        values = [list[float]() for _ in self.signals]
        for column, _, text in (entry.casefold().rpartition("=") for entry in self.missing):
            try:
                value = float(text)
            except ValueError:
                raise InputError(f"missing holds {text!r}; give values parted by commas, such as -127,y=85") from None
            for index in [names.index(choice("a column of missing", column, names))] if column else range(len(names)):
                values[index].append(value)
        return values

    def row_range(self) -> slice:
        """Return `rows` and `decimate` as a slice. Data rows count from 0, and the stop is left out, as in Python."""
        try:
            start, stop = (int(end) if end.strip() else None for end in (self.rows or ":").split(":"))
        except (ValueError, AttributeError):
            raise InputError(f"rows is {self.rows!r}; give START:STOP, such as 1000:50000 or 1000:") from None
        return slice(start, stop, self.decimate)
