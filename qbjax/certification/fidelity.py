"""What rounding has done to a fit, and how many bits would leave it unharmed."""

from collections.abc import Iterator

from qbjax.certification.candidates import Candidate, RoundedCandidate
from qbjax.certification.settings import AUTO_BITS

_MOST_GROWTH = 1.05
"""The factor by which rounding may raise the one-step mean squared error."""

_EXACT = 1e-8
"""An RMS error below this share of the output's spread counts as none, or a noiseless record could never be met."""
_STANDARD_ERRORS = 2
_SIGNIFICANT = 25
"""An input matters if its part of the predictions sums, squared, to this many mean squared errors."""


def harms(candidate: Candidate) -> Iterator[str]:
    """Yield each harm that rounding does on the rows of the fit, as a phrase that follows "they" (the bits).

    The cheap tests go first, so that a caller who needs only one harm can stop early.
    """
    rounding = candidate.rounding()
    names = candidate.pairs.settings.input
    before, after = rounding.mse(rounding.fitted), rounding.mse(rounding.rounded)
    negligible = _EXACT**2 * rounding.y.var()
    for name, columns in zip(names, rounding.columns_of_inputs, strict=True):
        if not rounding.rounded[:, columns].any():
            effect = (rounding.fitted[:, columns] @ rounding.x[columns]).var(1).max()
            if effect * len(rounding.y) > _SIGNIFICANT * before + negligible:
                yield f"lose the input {name!r}, whose coefficients all round to zero"
    if after > _MOST_GROWTH * before + negligible:
        yield f"raise the one-step RMS error from {rounding.unit * before**0.5:.3g} to {rounding.unit * after**0.5:.3g}"
    yield from candidate.harms_to_the_free_run()


def is_precise_enough(candidate: Candidate) -> bool:
    """Whether these bits may be chosen: they do no harm, and move the fit by at most about two standard errors.

    The second test is needed because a long record determines a pole far better than the 5% limit of `harms` would keep
    it, and on such a record bits cost little.
    """
    rounding = candidate.rounding()
    moved = (((rounding.rounded - rounding.fitted) @ rounding.x) ** 2).sum(1).mean()
    allowed = _STANDARD_ERRORS**2 * rounding.fitted.size * rounding.mse(rounding.fitted)
    return moved <= allowed + len(rounding.y) * _EXACT**2 * rounding.y.var() and not any(harms(candidate))


def on_too_few_bits(candidate: Candidate) -> Iterator[str]:
    """Yield a caution, if rounding does any harm, that says what is lost and how many bits would do."""
    lost = list(harms(candidate))
    if not lost:
        return
    settings, bits = candidate.pairs.settings, candidate.bits
    # The search for a deployed model's integers is too slow to try every width.
    widths = [width for width in (range(33) if isinstance(candidate, RoundedCandidate) else AUTO_BITS) if width > bits]
    enough = next((width for width in widths if not any(harms(candidate.with_bits(width)))), None)
    if not settings.bits:
        remedy = "fixed point, which gives each column a range of its own, may do: leave out --quantizer"
    elif enough:
        remedy = f"{enough} bits would do, and leaving out --bits makes such a choice and pays for it"
    elif settings.has_one_range:
        remedy = (
            f"no number of bits would do in this range: leave out {'--range' if settings.range else '--shared-range'}"
        )
    else:
        remedy = "no number of bits up to 32 would do: subtract the signals' offsets, or --decimate a slow record"
    subject = f"{bits} bits" if settings.bits else f"The {bits} bits of {settings.quantizer}"
    yield f"{subject} are too few for this model: they {', and '.join(lost)}; {remedy}."
