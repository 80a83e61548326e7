"""A particle's trial done plainly in float64: to confirm what the engine found, to save it, and to replay it."""

import io
import zipfile
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from qbjax._xla.memory import needing_memory
from qbjax.errors import InputError, path_of
from qbjax.files import write_atomically
from qbjax.splitting.particles import ParticleShape, fit_numbers, simulate_plainly
from qbjax.splitting.scoring import Scorer, scores_of
from qbjax.study.adapters.state_types import widened
from qbjax.study.record import Record
from qbjax.study.replay import Trial, shown_trial
from qbjax.study.spec.conditions import Condition, resolve
from qbjax.study.spec.effort import Effort
from qbjax.study.spec.plugins import Plugins
from qbjax.study.spec.study_file import StudyLike, load_study, with_seed
from qbjax.study.spec.sweep import swept_values
from qbjax.study.targets import TargetContext
from qbjax.study.trial.host import Host
from qbjax.study.trial.plain import plain_trial
from qbjax.study.trial.simulation import have_parted
from qbjax.study.trial.verdict import DECISIVE_ERRORS, VIOLATED

MOST_CONFIRMED = 3
"""How many particles are done again. Most must agree: an iterative fit may turn a last bit into another model."""
_SCORE_SHARE, _WIDTH_SHARE = 0.01, 1e-4
"""A score may differ between the precisions by the first of these shares of itself, plus the second."""


@dataclass(frozen=True)
class Violation:
    """A particle that violates a bound in float64, with its trial."""

    condition: Condition
    particle: np.ndarray
    trial: Trial

    def save(self, path: Path, number: int) -> None:
        """Write what `replay_violation` needs as `path`, and the record beside it as CSV.

        `number` is that of the condition in the study's sweep.
        """
        file = io.BytesIO()
        np.savez(
            file,
            particle=self.particle,
            condition=number,
            seed=np.uint64(self.condition.seed),
            effort=self.condition.effort,
            record=self.trial.record.to_numpy(),
        )
        write_atomically(path, file.getvalue())
        write_atomically(path.with_suffix(".csv"), self.trial.record.to_csv(index=False).encode())


@dataclass(frozen=True)
class Confirmation:
    """What float64 made of the engine's highest particles."""

    disagreement: tuple[float, float] | None
    """One particle's score in the engine and in the plain trial, if most of them differ."""
    violation: Violation | None


def confirm(scorer: Scorer, particles: list[np.ndarray]) -> Confirmation:
    """Run the plain trial on each of these particles, and compare its score and its outcome with the engine's."""
    condition, engine = scorer.condition, scorer.judge(np.stack(particles), settles=True)
    context, disagreements, violations = scorer.evaluator.context.in_float64(), [], []
    for place, (particle, score) in enumerate(zip(particles, scores_of(engine), strict=True)):
        record, row = plain_trial(_SteeredHost(condition, particle, context))
        plain_score, is_violated = scores_of(row.judgement)[0], row.judgement.outcome[0] == VIOLATED
        # A close call may have taken a larger sample in one precision than in the other.
        width = abs(float(engine.upper[place]) - float(engine.empirical[place])) or 1
        error = DECISIVE_ERRORS * abs(engine.risk_error[place] - row.judgement.risk_error[0]) / width
        is_close = np.isclose(plain_score, score, _SCORE_SHARE, _WIDTH_SHARE + np.nan_to_num(error))
        if not is_close or (engine.outcome[place] == VIOLATED and not is_violated):
            disagreements.append((float(score), float(plain_score)))
        elif is_violated:
            violations.append(Violation(condition, particle, shown_trial(condition, record, row)))
    if 2 * len(disagreements) >= len(particles):
        return Confirmation(disagreements[0], None)
    return Confirmation(None, next(iter(violations), None))


def replay_violation(study: StudyLike, violation: str | PathLike[str]) -> Trial:
    """Run again, plainly and in float64, a trial that `tail` found in violation.

    The record is simulated anew from the saved noise, and every bound of the study is judged on it.

    Args:
        study: the study that `tail` ran: a `Study`, the path of a study file, or a dict with the same keys.
        violation: the `.npz` file that `tail(out=…)` wrote.

    Returns:
        The `Trial`, as `replay` gives it.
    """
    if isinstance(study, str | PathLike) and Path(study).is_dir():
        raise InputError(f"{study} is a folder; a violation is replayed from the study file that `tail` ran")
    path, loaded = path_of("violation", violation), load_study(study)
    try:
        with np.load(path) as file:
            particle, saved = file["particle"].astype(np.uint32, casting="equiv"), file["record"].astype(float)
            number, seed, effort = int(file["condition"]), int(file["seed"]), Effort(*map(bool, file["effort"]))
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or "it is not a .npz file that `qbjax tail --out` wrote"
        raise InputError(f"cannot read the violation {path}: {cause}") from None

    loaded = loaded if "seed" in swept_values(loaded.sweep) else with_seed(loaded, seed)
    with Plugins(loaded.folder) as plugins:
        (condition,) = resolve(loaded, plugins, {number: effort})
        if condition.setup.system.has_states and particle.shape == (ParticleShape.of(condition).keys, 2):
            with needing_memory(f"a record of n = {condition.n:,} pairs", "n"):
                trial = shown_trial(condition, *plain_trial(_SteeredHost(condition, particle)))
            record = trial.record.to_numpy()
            if record.shape == saved.shape and np.allclose(record, saved, 1e-4, 1e-4 * saved.std(0)):
                return trial
    raise InputError(
        f"this study does not give the record in {path}: its system, n or burn-in is not the one that `tail` ran"
    )


class _SteeredHost(Host):
    """Runs the plain trial of a particle."""

    def __init__(self, condition: Condition, particle: np.ndarray, context: TargetContext | None = None) -> None:
        super().__init__(condition, int(fit_numbers(particle)), context)
        self._particle, self.redraws_as = particle, 0

    def simulate(self, *, is_float64: bool = True) -> Record:
        """Return the particle's record. Where chaos parts the two precisions, it is the one that was steered."""
        precise = simulate_plainly(self.condition, self._particle, is_float64=True)
        if self.condition.setup.is_float64:
            return precise
        rounded = simulate_plainly(self.condition, self._particle, is_float64=False)
        if not have_parted(rounded, precise):
            return precise
        return widened(rounded)
