"""What a study does about a condition whose first run it cannot trust."""

from typing import NamedTuple


class Effort(NamedTuple):
    """How far a condition has been raised. Each step runs all of its trials anew, and none is taken back."""

    is_float64: bool = False
    """The audit found float32 too coarse."""
    is_enlarged: bool = False
    """The true risks failed a test. They now come from a larger sample, and from no hook of the simulator's."""

    def with_that_of(self, other: "Effort") -> "Effort":
        return Effort(*map(max, self, other))

    @property
    def notes(self) -> list[str]:
        notes = (
            "The audit found float32 too coarse, so the trials were run again in float64.",
            "The first true risks failed a test against the records or of their tails. So the trials were run again, "
            "with a reference sample 16 times as large, and without any exact risk that the simulator states.",
        )
        return [note for note, applies in zip(notes, self, strict=True) if applies]
