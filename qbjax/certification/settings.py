"""The options of `certify`, checked."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from qbjax.bounds.catalog import AFTER_TRAINING, WITH_MIXING, WITHOUT_MIXING, on_losses_alone
from qbjax.deployment.fitting import MOST_PRODUCTS, count_products
from qbjax.deployment.integer_model import MOST_DELAY
from qbjax.errors import InputError, choice, flag, instance, integer, number
from qbjax.losses import Exceedance, Loss, Squared, Truncated
from qbjax.quantizers import FLOAT_FORMATS, format_name
from qbjax.records.options import Column, ReadOptions

AUTO_BITS = (4, 6, 8, 10, 12, 16, 24, 32)
PATH_BOUNDS = on_losses_alone(needs_mixing=False)
"""The bounds on the path risk, which need nothing stated about mixing."""
STATIONARY_BOUNDS = (*on_losses_alone(needs_mixing=True), AFTER_TRAINING)
"""The bounds on the stationary risk, which need `spacing` and `beta`."""
MOST_LAGS = 64
MOST_CANDIDATES = 256
MOST_HORIZON = 1000
MOST_DEPLOYED_REGRESSORS = 128


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of `certify`, named as the flags of `qbjax certify`, whose `--help` describes each.

    Making one checks them, alone and together. `na`, `nb` and `bits` may be lists to choose from. Once checked they are
    always tuples.
    """

    output: Column
    input: Any = ()
    na: Any = 2
    nb: Any = None
    delay: int = 1
    intercept: bool = False
    modes: int = 1
    coefficients: Sequence[Any] | None = None
    independent: bool = False
    holdout: float | None = None
    quantizer: str = "fixed"
    bits: Any = None
    range: float | None = None
    loss: str | None = None
    tolerance: float | None = None
    clip: float | None = None
    delta: float = 0.05
    spacing: int | None = None
    beta: float | None = None
    bound: str | None = None
    rows: str | None = None
    decimate: int = 1
    delimiter: str | None = None
    decimal: str | None = None
    skip_rows: int | None = None
    encoding: str = "utf-8-sig"
    variable: str | None = None
    deploy: bool = False
    degree: int = 1
    horizon: int = 1
    risk: float | None = None
    time: Column | None = None
    split_at_breaks: bool | None = None
    sheet: str | None = None
    missing: Any = ()
    fit_outliers: bool = False
    shared_range: bool = False
    force_stable: bool = False

    def __post_init__(self) -> None:
        raw_input = instance("input", self.input, str | int | Iterable | None, "a column, or a list of them")
        inputs = (raw_input,) if isinstance(raw_input, str | int) else tuple(() if raw_input is None else raw_input)
        for name in ("loss", "bound", "rows", "delimiter", "decimal", "encoding", "variable", "sheet"):
            instance(name, getattr(self, name), str | None, "text")
        instance("time", self.time, str | int | None, "a column, or 'none'")
        instance("split_at_breaks", self.split_at_breaks, bool | None, "true or false")
        flag("fit_outliers", self.fit_outliers)
        codes = self.missing.split(",") if isinstance(self.missing, str) else np.ravel(np.array(self.missing, object))
        object.__setattr__(self, "quantizer", format_name(self.quantizer))
        checked = {
            "input": inputs,
            "missing": tuple(str(code).strip() for code in codes if code is not None),
            "na": _choices("na", self.na, 0, MOST_LAGS),
            "nb": _choices("nb", (2 if inputs else 0) if self.nb is None else self.nb, 0, MOST_LAGS),
            "delay": integer("delay", self.delay, least=0, most=10**6),
            "modes": integer("modes", self.modes, least=1, most=16),
            "decimate": integer("decimate", self.decimate, least=1),
            "delta": number("delta", self.delta, above=0, below=1),
            "degree": integer("degree", self.degree, least=1, most=3),
            "horizon": integer("horizon", self.horizon, least=1, most=MOST_HORIZON),
            "bits": self._checked_bits(),
            "loss": self._checked_loss(),
            "bound": self._checked_bound(),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        self.reading()  # making these options checks them
        self._check_model()
        self._check_horizon_and_risk()
        self._check_deployment()

    @property
    def columns(self) -> list[Column]:
        """The output's column, and then each input's."""
        return [self.output, *self.input]

    @property
    def chooses_tolerance(self) -> bool:
        """Whether the tolerance is chosen from the data, because the user gave neither one nor a clip."""
        return self.tolerance is None and self.clip is None

    @property
    def has_one_range(self) -> bool:
        """Whether all coefficients share one range.

        Otherwise the output's lags, each input's lags and the intercept each get their own.
        """
        return self.shared_range or self.range is not None

    @property
    def has_unseen_holdout(self) -> bool:
        """Whether there is a held-out part that the model has not seen.

        The user's own coefficients may have seen it, unless they are declared independent.
        """
        return self.holdout is not None and (self.coefficients is None or self.independent)

    def reading(self) -> ReadOptions:
        """Return the options that say how to read the record."""
        return ReadOptions(**{item.name: getattr(self, item.name) for item in fields(ReadOptions)})

    def loss_at(self, tolerance: float) -> Loss:
        """Return the loss. `tolerance` is used only if the loss has a tolerance and the user gave none."""
        if self.clip is not None:
            return Squared(self.clip)
        kind = Truncated if self.loss == "truncated" else Exceedance
        return kind(tolerance if self.tolerance is None else self.tolerance)

    def _checked_bits(self) -> tuple[int, ...]:
        """Return the fixed-point widths to choose from, or () for a float format."""
        flag("shared_range", self.shared_range)
        if choice("quantizer", self.quantizer, ("fixed", *FLOAT_FORMATS)) != "fixed":
            if self.bits or self.has_one_range:
                raise InputError(
                    f"{self.quantizer} fixes its own bits and range; leave out --bits, --range and --shared-range"
                )
            return ()
        if self.range is not None:
            number("range", self.range, least=1e-25, most=1e25)
        is_auto = self.bits is None or (isinstance(self.bits, str) and self.bits == "auto")
        return _choices("bits", AUTO_BITS if is_auto else self.bits, 1, 32)

    def _checked_loss(self) -> str:
        default = "exceedance" if self.clip is None else "squared"
        name = choice("loss", self.loss or default, ("exceedance", "truncated", "squared"))
        if (name == "squared") != (self.clip is not None) or (name == "squared" and self.tolerance is not None):
            raise InputError("the squared loss takes --clip, and the other two --tolerance; give one of these")
        self.loss_at(1.0)  # making the loss checks its tolerance or clip
        return name

    def _checked_bound(self) -> str:
        """Return the name of the verdict's bound, having checked that the other options allow it."""
        if self.bound == AFTER_TRAINING and not self.has_unseen_holdout:
            raise InputError(
                f"{self.bound} needs --holdout, and a model that has not seen that part: "
                "with your own --coefficients, that takes --independent"
            )
        if (self.spacing is None) != (self.beta is None):
            raise InputError("stating the mixing takes both --spacing and --beta, the β of the pairs at that spacing")
        if self.spacing is None:
            if self.bound in STATIONARY_BOUNDS:
                raise InputError(f"{self.bound} bounds the stationary risk; state the mixing by --spacing and --beta")
            return choice("bound", self.bound or WITHOUT_MIXING, PATH_BOUNDS)
        object.__setattr__(self, "spacing", integer("spacing", self.spacing, least=1))
        number("beta", self.beta, least=0, most=1)
        return choice("bound", self.bound or WITH_MIXING, PATH_BOUNDS + STATIONARY_BOUNDS)

    def _check_model(self) -> None:
        """Check the orders, the held-out share and any coefficients of the user's, which become a flat tuple."""
        if max(self.nb) and not self.input:
            raise InputError("nb counts lags of the inputs, but there is none; give --input, or leave out --nb")
        if min(self.na) + min(self.nb) + flag("intercept", self.intercept) == 0:
            raise InputError("na = 0 and nb = 0 leave no regressor; raise one of them")
        if len(self.na) * len(self.nb) * len(self.bits) > MOST_CANDIDATES:
            raise InputError(f"the lists of na, nb and bits make over {MOST_CANDIDATES} candidates; shorten them")
        if self.holdout is not None:
            number("holdout", self.holdout, above=0, below=1)
        if self.coefficients is None:
            if flag("independent", self.independent):
                raise InputError("--independent speaks of your own coefficients; give --coefficients too")
            return
        if len(self.na) * len(self.nb) > 1:
            raise InputError("coefficients belong to one order; give a single na and nb")
        values = [number("a coefficient", value) for value in np.ravel(np.array(self.coefficients, object))]
        wanted = self.modes * (self.na[0] + self.nb[0] * len(self.input) + self.intercept)
        if len(values) != wanted:
            raise InputError(
                f"there are {len(values)} coefficients, and this model has {wanted}: "
                "for each mode, the y lags, each input's lags, then any intercept"
            )
        object.__setattr__(self, "coefficients", tuple(values))

    def _check_horizon_and_risk(self) -> None:
        """Check that `horizon` and `risk` go with the other options."""
        if self.horizon > 1 and self.spacing is not None:
            raise InputError("the stationary bounds are for one step; leave out --spacing and --beta, or --horizon")
        if self.horizon > 1 and self.modes > 1:
            raise InputError("--horizon needs a model of one mode: a forecast cannot know the next ones")
        if self.risk is not None:
            number("risk", self.risk, above=0, below=1)
            if not self.chooses_tolerance or self.loss != "exceedance":
                raise InputError("--risk asks for the tolerance; leave out --tolerance, --clip and --loss")

    def _check_deployment(self) -> None:
        if not flag("deploy", self.deploy):
            if flag("force_stable", self.force_stable):
                raise InputError("--force-stable is for a deployed model; give --deploy too")
            if self.degree > 1:
                raise InputError("--degree adds products to a deployed model; give --deploy too")
            return
        regressors = max(self.na) + max(self.nb) * len(self.input)
        obstacles = {
            "has one mode, since a device cannot know the next; leave out --modes": self.modes > 1,
            "scales each coefficient itself; leave out --quantizer, --range and --shared-range": (
                self.has_one_range or not self.bits
            ),
            "needs at least 2 bits, one of them for the sign": min(self.bits, default=2) < 2,
            f"keeps its past inputs, so --delay may be {MOST_DELAY:,} at most": self.delay > MOST_DELAY,
            "takes its scales and integers from the record; leave out --independent": self.independent,
            "takes your coefficients as they are; leave out --degree and --force-stable": (
                (flag("force_stable", self.force_stable) or self.degree > 1) and self.coefficients
            ),
            f"has from 1 to {MOST_DEPLOYED_REGRESSORS} regressors; change --na or --nb": (
                regressors > MOST_DEPLOYED_REGRESSORS or min(self.na) + min(self.nb) == 0
            ),
            f"chooses among {MOST_PRODUCTS:,} products at most; lower --degree, --na or --nb": (
                count_products(regressors, self.degree) > MOST_PRODUCTS
            ),
        }
        for obstacle, is_met in obstacles.items():
            if is_met:
                raise InputError(f"a deployed model {obstacle}")


def _choices(name: str, listed: Any, least: int, most: int) -> tuple[int, ...]:
    """Return an integer, a sequence of them or a text such as "1,2,4" as a sorted tuple of distinct integers."""
    if isinstance(listed, str):
        listed = [int(item) if item.strip().isdecimal() else item for item in listed.split(",")]
    values = listed if isinstance(listed, Sequence | np.ndarray) and len(listed) else [listed]
    return tuple(sorted({integer(name, value, least=least, most=most) for value in values}))
