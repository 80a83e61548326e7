"""What a fresh certificate is computed from: the chosen model, its record and the loss."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from qbjax.certification.candidates import Candidate
from qbjax.certification.guarantees import bits_paid, bound_entry
from qbjax.losses import Loss


@dataclass(frozen=True)
class Evidence:
    """The chosen model, which carries its record, and the loss. From them the bound can be computed again."""

    candidate: Candidate
    loss: Loss

    def losses(self) -> np.ndarray:
        """Return the loss of each forecast that the bound is on, of shape (forecasts,)."""
        model, pairs = self.candidate.model, self.candidate.pairs
        forecasts = model.forecasts(pairs.signals, pairs.judged_times, pairs.settings.horizon)
        return np.asarray(self.loss(pairs.record.y[pairs.judged_times], forecasts))

    def upper(self, losses: np.ndarray, bits: float, scale: float = 1) -> float:
        """Return the verdict's bound for these losses and K = `bits`, capped at the largest possible loss.

        With a `scale`, it is what a record so many times as long would give.
        """
        settings = self.candidate.pairs.settings
        entry = bound_entry(str(settings.bound), losses, self.loss, bits, settings, scale)
        return min(float(entry["upper"]), self.loss.maximum)

    def bounds_against_bits(self, widths: list[int]) -> list[dict[str, Any]]:
        """Return the verdict's entry of `bounds` for the same fit in fixed point of each of these widths."""
        settings, loss = self.candidate.pairs.settings, self.loss
        return [
            bound_entry(
                str(settings.bound),
                Evidence(candidate, loss).losses(),
                loss,
                sum(bits_paid(candidate).values()),
                settings,
            )
            for candidate in map(self.candidate.with_bits, widths)
        ]
