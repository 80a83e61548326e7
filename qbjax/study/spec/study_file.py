"""The specification of a study, as a Python object or a TOML file, and the expansion of its sweep."""

import json
import math
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from os import PathLike
from pathlib import Path
from typing import Any

from qbjax.bounds.held_out import DEFAULT_EPSILON, DEFAULT_TRAINING
from qbjax.errors import InputError, choice, instance, integer, number, path_of, suggestion
from qbjax.quantizers import format_name
from qbjax.study.spec.bound_names import BOUND_PREFIX, swept_entries
from qbjax.study.spec.sweep import MOST_CONDITIONS, checked_sweep, combinations, swept_values, with_each_value

MOST_POINTS = 10**8
MOST_TRIALS = 10**8
MOST_FILE_BYTES = 10**7
MOST_HORIZON = 1000
MOST_EPISODE = 10**6

TABLES = ("system", "model", "quantizer", "loss", "mixing")
LATER_KEYS = {
    "training": DEFAULT_TRAINING,
    "epsilon": DEFAULT_EPSILON,
    "kappa": None,
    "horizon": 1,
    "precision": "auto",
    "stop": "trials",
    "episode": None,
}
"""The keys that a stored study leaves out while they have their default, each with that default."""
OF_THE_WHOLE_STUDY = ("trials", "stop", "bounds", "sweep")
"""The keys that cannot be swept as a whole. They say which trials and bounds are run, and change no number."""


@dataclass(frozen=True, kw_only=True)
class Study:
    """What to simulate, fit and bound. The fields are the keys of a study file: see docs/studies.md.

    Each of `system`, `model`, `quantizer`, `loss` and `mixing` is a table such as `{"kind": "ar1", "theta": 0.9}`, a
    bare kind such as `"float16"`, or the object itself.

    Sweeping δ, the spacing, the seed, `epsilon`, `kappa`, the quantizer or any float argument (but an Equinox model's)
    compiles nothing, and nor does a later run in the same process that differs only in those. Changing n, `training`,
    `horizon`, an integer argument, a bound's argument, or the kind of system, model or loss does. So does a linear
    system whose burn-in crosses 4,096 steps, and the first that needs more care with rounding.

    Attributes:
        n: the number of pairs (x, y) in each trial's record. It is required, unless it is swept.
        delta: δ, the probability with which a bound may fail.
        trials: the number of trials of each condition.
        seed: the seed of the trials, from 0 to 2⁶⁴ − 1.
        bounds: the bounds and claims to test, each a built-in name, "my.py:name", a function, a `Bound`, or a table
            with one of those as its `kind`. By default, built-in bounds that apply are chosen.
        spacing: the steps between a bound's points, or in each of its blocks; or "auto" to choose it for each bound.
        event: "fitted" asks whether a bound fails for the fitted model, and "uniform" for any model of the class.
        reference_points: the size of the sample that estimates a true risk, where that is not known exactly.
        system: the simulator.
        model: the class of predictors, with its fit.
        quantizer: the number format to which the fitted parameters are rounded.
        loss: the loss of one prediction.
        mixing: the source of the mixing coefficient β; by default, what the system knows of itself.
        sweep: maps keys such as "n" or "system.theta" to lists of values. Each combination is one condition.
            Keys that move together, such as "n, system.theta", map to a list of rows, with a value for each key.
            "bounds.mine.prior" is the argument `prior` of the listed bound or claim whose row is named `mine`, or else
            of the only one of that kind, as in "bounds.my.py:occam.zero". A row's name leaves out its swept arguments,
            so state a `name` if a store is to grow from one value of an argument to a sweep of it.
        folder: the folder to which the paths of plug-ins are relative. It is no key of a file, whose own folder is
            used.
        search: maps keys to the ranges that `falsify` searches. `run` ignores it.
        training: the share of the record that a held-out bound's model is fitted on.
        epsilon: how far each quantized parameter of the bound `refit` may move from that model's.
        kappa: κ for the bound `kurtosis`; by default, what is known of the system.
        horizon: the number of steps that a forecast looks ahead.
        precision: "float32", "float64", or "auto", which moves a condition to float64 when it must.
        stop: "trials" runs them all. "decided" ends a condition once every bound has its verdict, by a test that is
            valid at any stopping time; `trials` is then the most that it may take.
        episode: start the simulator afresh after so many steps, with no burn-in; n must be a multiple of it. A bound
            then sees the mean loss of each episode as one independent point, and `spacing` counts episodes.
    """

    n: int | None = None
    delta: float = 0.05
    trials: int = 1000
    seed: int = 0
    bounds: Sequence[Any] | None = None
    spacing: int | str = "auto"
    event: str = "fitted"
    reference_points: int = 100_000
    system: Any = "ar1"
    model: Any = "linear"
    quantizer: Any = "float32"
    loss: Any = "squared"
    mixing: Any = None
    sweep: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    folder: Path = field(default_factory=Path.cwd)
    search: Mapping[str, Sequence[float]] = field(default_factory=dict)
    training: float = DEFAULT_TRAINING
    epsilon: float = DEFAULT_EPSILON
    kappa: float | None = None
    horizon: int = 1
    precision: str = "auto"
    stop: str = "trials"
    episode: int | None = None

    def __post_init__(self) -> None:
        checked: dict[str, Any] = {
            "delta": number("delta", self.delta, above=0, below=1),
            "trials": integer("trials", self.trials, least=1, most=MOST_TRIALS),
            "seed": integer("seed", self.seed, least=0, most=2**64 - 1),
            "event": choice("event", self.event, ("fitted", "uniform")),
            "reference_points": integer("reference_points", self.reference_points, least=64, most=MOST_POINTS),
            "training": number("training", self.training, above=0, below=1),
            "epsilon": number("epsilon", self.epsilon, least=0, most=1e12),
            "kappa": None if self.kappa is None else number("kappa", self.kappa, least=1, most=1e12),
            "horizon": integer("horizon", self.horizon, least=1, most=MOST_HORIZON),
            "precision": choice("precision", self.precision, ("auto", "float32", "float64")),
            "stop": choice("stop", self.stop, ("trials", "decided")),
            "quantizer": _with_format_named(self.quantizer),
            "sweep": with_each_value(
                checked_sweep(self.sweep, CONDITION_KEYS, TABLES), ("quantizer", "quantizer.kind"), _with_format_named
            ),
            "folder": path_of("folder", self.folder),
        }
        if self.n is not None:
            checked["n"] = integer("n", self.n, least=2, most=MOST_POINTS)
        elif "n" not in swept_values(checked["sweep"]):
            raise InputError("n is missing; give the number of pairs in a record, such as n = 200_000")
        if self.episode is not None:
            checked["episode"] = integer("episode", self.episode, least=1, most=MOST_EPISODE)
            if not checked["sweep"]:  # else each of its points is checked in turn
                _require_whole_episodes(checked["n"], checked["episode"], checked["horizon"])
        if not (isinstance(self.spacing, str) and self.spacing == "auto"):
            checked["spacing"] = integer('spacing, if not "auto",', self.spacing, least=1, most=MOST_POINTS)
        if self.bounds is not None and (not isinstance(self.bounds, list | tuple) or not self.bounds):
            raise InputError(f'bounds is {self.bounds!r}; give a list such as ["slow", "fast"], or leave it out')
        conditions = math.prod(map(len, checked["sweep"].values()))
        if conditions > MOST_CONDITIONS or conditions * checked["trials"] > MOST_TRIALS:
            raise InputError(
                f"sweep has {conditions:,} conditions of {checked['trials']:,} trials; the limits are "
                f"{MOST_CONDITIONS:,} conditions and {MOST_TRIALS:,} trials in all, so split the study"
            )
        for name, value in checked.items():
            object.__setattr__(self, name, value)


StudyLike = Study | Mapping[str, Any] | str | PathLike[str]
KEYS = tuple(item.name for item in fields(Study) if item.name not in ("folder", "search"))
"""The keys that decide a study's results. `search` is not among them, as it is for `falsify` alone."""
CONDITION_KEYS = tuple(key for key in KEYS if key not in OF_THE_WHOLE_STUDY)
"""The keys that define one condition's trials."""


def load_study(source: StudyLike) -> Study:
    """Read a study, and check its keys. No plug-in runs yet.

    Args:
        source: the path of a TOML file, a dict with the same keys, or a `Study`, which is returned as it is.

    Returns:
        The `Study`. Its plug-ins are found relative to the file's folder, or for a dict, to the current one.
    """
    if isinstance(source, Study):
        return source
    instance("study", source, Mapping | str | PathLike, "a Study, a dict, or the path of a study file")
    table, folder = (source, Path.cwd()) if isinstance(source, Mapping) else _read(Path(source))
    for key in table:
        known = (*KEYS, "search")
        if key == "draws":
            raise InputError("draws is no key any more, since there is one way to draw; delete that line")
        if key not in known:
            raise InputError(f"unknown key {key!r}; {suggestion(key, known)}")
    return Study(**table, folder=folder)


def stated_values(study: Study) -> dict[str, Any]:
    """Return the keys and values that decide the study's results, without any of `LATER_KEYS` at its default."""
    values = {key: getattr(study, key) for key in KEYS}
    return {key: value for key, value in values.items() if key not in LATER_KEYS or value != LATER_KEYS[key]}


def as_toml(table: Mapping[str, Any]) -> str:
    """Return the text of a study file, with a line for each key that has a value."""
    return "\n".join(f"{key} = {_toml(value)}" for key, value in table.items() if value not in (None, {}))


def with_seed(study: Study, seed: int | None) -> Study:
    """Return the study with another seed, or as it is if `seed` is None."""
    if seed is not None and "seed" in swept_values(study.sweep):
        raise InputError("the study sweeps seed, so one seed cannot replace it; change the list in [sweep]")
    return study if seed is None else replace(study, seed=seed)


def sweep_points(study: Study) -> list[tuple[dict[str, Any], Study]]:
    """Return each combination of the swept values, as a dict of those values and the study that they give."""
    return [(label, with_values(study, label)) for label in combinations(study.sweep)]


def sweep_point(study: Study, index: int) -> tuple[dict[str, Any], Study]:
    """Return entry number `index` of `sweep_points`, or raise `InputError` if there is none."""
    points = sweep_points(study)
    return points[integer("condition", index, least=0, most=len(points) - 1)]


def with_values(study: Study, label: Mapping[str, Any]) -> Study:
    """Return the study with no sweep, and with the values of `label` for keys such as "n" and "system.theta"."""
    changes = {key: value for key, value in label.items() if "." not in key}
    if entries := swept_entries(study.bounds, label):
        changes["bounds"] = [entries.get(place, entry) for place, entry in enumerate(study.bounds or ())]
    for key in (key for key in label if "." in key and not key.startswith(BOUND_PREFIX)):
        table, _, name = key.partition(".")
        base = changes.get(table, getattr(study, table)) or {}
        if not isinstance(base, Mapping | str | type) and not hasattr(base, "__code__"):
            raise InputError(f'to sweep {key}, give {table} as a table: {{"kind": its class, …its arguments}}')
        changes[table] = {**(base if isinstance(base, Mapping) else {"kind": base}), name: label[key]}
    return replace(study, sweep={}, **changes)


def _read(path: Path) -> tuple[dict[str, Any], Path]:
    """Return the content of a study file, and its folder."""
    try:
        if path.stat().st_size > MOST_FILE_BYTES:
            raise InputError(f"{path} is over {MOST_FILE_BYTES:,} bytes, too large for a study file")
        return tomllib.loads(path.read_text(encoding="utf-8-sig")), path.resolve().parent
    except OSError as error:
        raise InputError(f"cannot read the study file {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save the study file as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


def _require_whole_episodes(n: int, episode: int, horizon: int) -> None:
    if n % episode:
        nearest = max(1, round(n / episode)) * episode
        raise InputError(f"n = {n:,} is no multiple of episode = {episode:,}; n counts pairs, so try n = {nearest:_}")
    if horizon > 1:
        raise InputError(f"a forecast of horizon = {horizon} would run into the next episode; drop one of the two keys")


def _with_format_named(quantizer: Any) -> Any:
    """Replace a float type by its name in a quantizer's table, so that `np.float16` is the same study as "float16"."""
    if isinstance(quantizer, Mapping) and "kind" in quantizer:
        return {**quantizer, "kind": format_name(quantizer["kind"])}
    return format_name(quantizer)


def _toml(value: object) -> str:
    """Write one value in TOML's inline syntax."""
    if isinstance(value, dict):
        pairs = (
            f"{key if key.isascii() and key.isidentifier() else _toml(key)} = {_toml(item)}"
            for key, item in value.items()
            if item is not None
        )
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value, ensure_ascii=isinstance(value, str) and not value.isprintable())
