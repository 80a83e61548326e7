"""`certify`, and the certificate that it returns: a JSON document that says what was promised of which model."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields
from os import PathLike
from pathlib import Path
from typing import Any

from qbjax.certification import identifiability, wording
from qbjax.certification.assessment import assess
from qbjax.certification.candidates import Candidate
from qbjax.certification.diagnostics import on_instability, on_outliers, warnings_for
from qbjax.certification.evidence import Evidence
from qbjax.certification.fidelity import on_too_few_bits
from qbjax.certification.guarantees import (
    baseline_losses,
    bits_paid,
    bound_entry,
    bound_names,
    least_tolerance,
    trivial_forecasts,
)
from qbjax.certification.measured import rms_errors, root_mean_square
from qbjax.certification.regression import ArxPairs
from qbjax.certification.selection import choose
from qbjax.certification.settings import Settings
from qbjax.errors import InputError, path_of, suggestion
from qbjax.files import strict_json, write_atomically
from qbjax.records.arx import ends_of_forecasts
from qbjax.records.reader import read_record
from qbjax.version import __version__

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Certificate:
    """A quantized model of a measured record, with a bound on its risk. `certify` and `load_certificate` return one.

    Its document, which `--out` writes and `--json` prints, has these keys:

    - `format_version`, `qbjax_version`: the format is 2.
    - `verdict`, `bound`, `upper`, `delta`, `horizon`: the promise.
    - `vacuous`, `remedy`: whether the bound fails to beat a baseline; for a weak certificate `bits`, `model`,
      `missing`, `held-out part`, `tolerance` or `data`, and else null.
    - `outliers`: the `column`, `value` and `count` of each far value that repeats; a column's other far values go
      together, with a `value` of null.
    - `data`: the `file` and its `sha256`, the same for each of the `sources`, and the number of `experiments`. With
      several sources, `file` is null and the hash is of their hashes.
    - `rows`, `pairs`: data rows read; pairs fitted on, and bounded on.
    - `model`, `fit`: orders, regressors and whether it is `stable`; unquantized `coefficients` (a row for each mode, if
      several), `mse`, and the regressors that are `undetermined`.
    - `quantized`: `coefficients`, `mse`, the `integers` to deploy, and their `format`: a float's bit patterns, or
      multiples of `step`. Where the columns have ranges of their own, `step` and `range` are lists with an entry for
      each regressor.
    - `loss`, `total_bits`, `bits_paid`: the loss; K, and what it pays for.
    - `bounds`: `bound`, `target`, `spacing`, `empirical` and `upper` for each; null, with a `reason`, if inadmissible.
    - `baselines`: the same loss for the `mean`, the `last_output` and, with several modes, the best `constants`.
    - `rms`: measured on the rows that the bound is on: `one_step`, `free_running` (null if it diverges or there are
      several modes), `free_running_rows`, `output_std`; and `at_horizon`, with the `baselines` there.
    - `assumptions`, `warnings`, `settings`, `command`: what it rests on, and how to get it again.

    With `--deploy` it gains `signals`, with `offset` and `step` for the `output` and each of the `inputs`;
    `arithmetic`; `model.terms`, which lists the regressors in each term; `quantized.exponents`; and `fit.method`. Its
    coefficients apply to the signals' integers, and `quantized.in_units` to the signals less their offsets.

    Attributes:
        document: everything that the certificate says, as JSON with those keys.
    """

    document: dict[str, Any]
    _evidence: Evidence | None = field(default=None, repr=False, compare=False)
    """The model, record and loss behind a fresh certificate, which its figure needs. A loaded one has None."""

    @property
    def upper(self) -> float:
        """The upper bound on the risk that the verdict states, in the units of the loss."""
        return float(self.document["upper"])

    @property
    def verdict(self) -> str:
        """The promise in plain words, with any cautions, and a grade for the model and for the bound."""
        return str(self.document["verdict"])

    def save(self, path: str | PathLike[str]) -> None:
        """Write the document to `path` as JSON, atomically. `load_certificate` reads it back."""
        write_atomically(Path(path), (strict_json(self.document) + "\n").encode())


def certify(record: Any, **options: Any) -> Certificate:
    """Fit an ARX or switched ARX model to a measured record, quantize it, and bound its risk.

    By default the bound is on the path risk: the expected loss, averaged over the states that the record visited.

    The range, the tolerance and the bits are chosen from the data if left out, and the bits and orders if given as a
    list. Each choice adds log₂ of the length of its list to the bits K that the bound pays for. These are the lists and
    the rules:

    - `--range`: for the output's lags 2⁻³² … 2³¹, 64 values; for each input's lags, and the intercept, 2⁻⁶⁴ … 2⁶³, 128
      values. It takes the smallest that holds those coefficients. So a column's units do not matter. `--shared-range`
      chooses one of the 64 for all.
    - `--tolerance`: 1, 2 and 5 times 10⁻¹² … 10¹¹, 72 values. It takes the smallest that the best candidate exceeds at
      most 1% of the time.
    - `--risk`, for the tolerance: every value of three digits from 10⁻¹² to 10¹², 21,600 values. It takes the smallest
      that is certified; it is charged even with `--holdout`.
    - `--bits`: yours, such as `6,8,12`, or 4, 6, 8, 10, 12, 16, 24, 32. It takes the fewest that the verdict would not
      call "too few bits", and that move the fit by at most about two standard errors.
    - `--na`, `--nb`: yours, such as `1,2,4`. It takes those with the least `martingale` bound, among the orders that
      match the trivial predictors if any do.

    Your own `coefficients` get, if no bits are given, those that move their predictions by under 1% of their error.
    They pay their bits even with `holdout`, unless they are `independent`. With `holdout`, stationary bounds leave a
    gap of one spacing, and pay one more β for it. If the mixing is stated, the certificate's `bounds` then also list
    `holdout`, exactly as a study computes it, and `bound="holdout"` makes it the verdict.

    Args:
        record: the path of a file, a DataFrame, a dict of vectors or a matrix; or a list of these, one for each
            experiment.
        options: the flags of `qbjax certify`, such as `output`, `input`, `na`, `nb`, `bits` and `tolerance`. Only
            `output` is required. `qbjax certify --help` describes them.

    Returns:
        The certificate, whose `upper` is the bound and whose `verdict` says it in words.

    Raises:
        InputError: if an option is wrong, or the record cannot be read or is too short.
    """
    check_option_names("certify", options, Settings)
    if "output" not in options:
        raise InputError("output is missing; give the output column's name, or its index from 0")
    settings = Settings(**options)
    pairs = ArxPairs(read_record(record, settings.reading()), settings)
    candidate, loss = choose(pairs)
    if settings.risk is not None:
        errors = candidate.errors(pairs.judged_times, settings.horizon)
        loss = least_tolerance(errors, sum(bits_paid(candidate).values()), settings)
    evidence = Evidence(candidate, loss)
    return Certificate(json.loads(strict_json(_document(evidence))), evidence)


def check_option_names(function: str, options: dict[str, Any], schema: type) -> None:
    """Raise if `function` was called with an option that is no field of the dataclass `schema`."""
    known = [item.name for item in fields(schema)]
    for name in options:
        if name not in known:
            raise InputError(f"{function} has no option {name!r}; {suggestion(name, known)}")


CertificateLike = Certificate | str | PathLike[str]


@contextmanager
def open_document(certificate: CertificateLike) -> Iterator[dict[str, Any]]:
    """Yield the document of a certificate or of its file.

    Within the block, a missing or mistyped entry raises an `InputError` that names the certificate.
    """
    if isinstance(certificate, Certificate):
        name, document = "the certificate", certificate.document
    else:
        name = str(certificate)
        document = load_certificate(certificate).document
    try:
        yield document
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise InputError(f"{name} is damaged ({type(error).__name__}: {error}); certify again") from None


def load_certificate(path: str | PathLike[str]) -> Certificate:
    """Read the certificate that `Certificate.save` or `qbjax certify --out` wrote to `path`.

    Raises:
        InputError: if the file is no certificate, or is in the format of a newer qbjax.
    """
    try:
        document = json.loads(path_of("path", path).read_bytes())
        is_newer = document["format_version"] > FORMAT_VERSION
        certificate = Certificate(document)
        if not is_newer:
            _ = certificate.upper, certificate.verdict  # these raise if the document lacks them
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a qbjax certificate ({error})") from None
    if is_newer:
        raise InputError(f"{path} is in format {document['format_version']}, from a newer qbjax; upgrade to open it")
    return certificate


def _document(evidence: Evidence) -> dict[str, Any]:
    """Compute the bounds, the baselines and the warnings, and assemble the certificate's document."""
    candidate, loss, pairs = evidence.candidate, evidence.loss, evidence.candidate.pairs
    settings, record = pairs.settings, pairs.record
    losses = evidence.losses()
    paid = bits_paid(candidate)
    bounds = [bound_entry(name, losses, loss, sum(paid.values()), settings) for name in bound_names(settings)]
    entry = next(entry for entry in bounds if entry["bound"] == settings.bound)
    baselines = baseline_losses(pairs, loss)
    rms = _rms(candidate)
    entries = candidate.entries()
    undetermined = identifiability.undetermined(candidate)
    assessment = assess(evidence, entry, baselines, rms)
    # Anything that could make the model the wrong one comes before the promise in the verdict.
    cautions = [
        *on_too_few_bits(candidate),
        *identifiability.on_undetermined(candidate, undetermined),
        *on_outliers(pairs),
    ]
    limits = list(on_instability(candidate.model))
    promise = wording.promise(entry["upper"], loss, baselines, settings)
    entries["model"] |= {"stable": candidate.model.is_stable}
    entries["fit"] |= {"undetermined": [entries["model"]["regressors"][index] for index in undetermined]}
    return {
        "format_version": FORMAT_VERSION,
        "qbjax_version": __version__,
        "verdict": " ".join([*cautions, *promise, *assessment.sentences, *limits]),
        "bound": settings.bound,
        "upper": entry["upper"],
        # The bound is rounded up as the verdict prints it, so that 99.999% does not beat 100%.
        "vacuous": wording.rounded_up(entry["upper"]) >= min(baselines.values()),
        "remedy": assessment.remedy,
        "delta": settings.delta,
        "horizon": settings.horizon,
        "data": record.provenance(),
        "rows": record.rows_read,
        "pairs": {"fitted": 0 if settings.coefficients else len(pairs.fitted_rows), "judged": len(losses)},
        "outliers": [
            {"column": settings.columns[outlier.signal], "value": outlier.code, "count": len(outlier.rows)}
            for outlier in pairs.outliers
        ],
        **entries,
        "loss": {"kind": settings.loss, **vars(loss), "maximum": loss.maximum},
        "total_bits": sum(paid.values()),
        "bits_paid": paid,
        "bounds": bounds,
        "baselines": baselines,
        "rms": rms,
        "assumptions": wording.assumptions(settings, record.experiments),
        "warnings": [*record.notes, *cautions, *limits, *warnings_for(candidate, rms)],
        "settings": asdict(settings),
        "command": wording.command([source.file for source in record.sources], settings),
    }


def _rms(candidate: Candidate) -> dict[str, Any]:
    """Return the certificate's `rms` entry: the model's RMS errors, and the trivial predictors' at the horizon."""
    pairs, horizon = candidate.pairs, candidate.pairs.settings.horizon
    times = ends_of_forecasts(pairs.measured_rows, horizon)
    baselines = trivial_forecasts(pairs, times)
    return rms_errors(candidate.model, pairs.signals, pairs.measured_rows) | {
        "at_horizon": root_mean_square(candidate.errors(times, horizon)),
        "baselines": {
            name: root_mean_square(abs(pairs.record.y[times] - forecasts).min(0))
            for name, forecasts in baselines.items()
        },
    }
