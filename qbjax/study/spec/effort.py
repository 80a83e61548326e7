"""The ways in which a study spends more on a condition whose first run it cannot trust."""

from typing import NamedTuple


class Effort(NamedTuple):
    """The extra measures that a condition runs with. Each new one runs all its trials anew, and none is taken back."""

    is_float64: bool = False
    """Whether the trials run in float64, because the audit found float32 too coarse."""
    is_enlarged: bool = False
    """Whether the true risks come from a larger sample, and from no hook of the simulator, as they failed a test."""

    def merged(self, other: "Effort") -> "Effort":
        """Return the effort that takes every measure of either."""
        return Effort(*map(max, self, other))

    @property
    def notes(self) -> list[str]:
        notes = (
            "The audit found float32 too coarse, so the trials were run again in float64.",
            "The first true risks failed a test against the records or of their tails. So the trials were run again, "
            "with a reference sample 16 times as large, and without any exact risk that the simulator states.",
        )
        return [note for note, applies in zip(notes, self, strict=True) if applies]
