"""What a fresh certificate is computed from: the chosen model, its record and the loss."""

from dataclasses import dataclass
from typing import Any

from qbjax.arrays import Array
from qbjax.certification.candidates import Candidate
from qbjax.certification.guarantees import bits_paid, bound_entry
from qbjax.losses import Loss


@dataclass(frozen=True)
class Evidence:
    candidate: Candidate
    loss: Loss

    def losses(self) -> Array:
        """Of the forecasts that the bound is on."""
        model, pairs = self.candidate.model, self.candidate.pairs
        forecasts = model.forecasts(pairs.series, pairs.judged_times, pairs.settings.horizon)
        return self.loss(pairs.record.y[pairs.judged_times], forecasts)

    def upper(self, losses: Array, bits: float, scale: float = 1) -> float:
        """The verdict's bound on these losses if it paid so many bits, on a record `scale` times as long."""
        settings = self.candidate.pairs.settings
        entry = bound_entry(str(settings.bound), losses, self.loss, bits, settings, scale)
        return min(float(entry["upper"]), self.loss.maximum)

    def bounds_against_bits(self, widths: list[int]) -> list[dict[str, Any]]:
        """The verdict's bound if the same fit were held in fixed point of each width."""
        settings, loss = self.candidate.pairs.settings, self.loss
        return [
            bound_entry(str(settings.bound), Evidence(own, loss).losses(), loss, sum(bits_paid(own).values()), settings)
            for own in map(self.candidate.with_bits, widths)
        ]
