"""`qbjax bound` and `qbjax plan`, which work from numbers alone. Only `plan --study` needs JAX."""

import math
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import qbjax
from qbjax.cli.output import JsonFlag, print_json, print_table, tell
from qbjax.errors import InputError, choice, number

if TYPE_CHECKING:
    from qbjax.bounds.bound import ListedBound

BoundName = Annotated[str, typer.Argument(help="A built-in bound, such as fast or kl; docs/bounds.md has them all.")]
ParamsOption = Annotated[int, typer.Option(help="p, the number of parameters.")]
LossMaxOption = Annotated[float | None, typer.Option(help="M, the largest loss; kurtosis needs none.")]
EmpiricalOption = Annotated[float, typer.Option(help="The empirical risk.")]
DeltaOption = Annotated[float, typer.Option(help="δ, the chance that the bound may fail.")]
SpacingOption = Annotated[int | None, typer.Option(help="a, for the bounds that pay for mixing.")]
BetaOption = Annotated[float | None, typer.Option(help="β of the pairs at that spacing.")]
ThetaOption = Annotated[float | None, typer.Option(help="θ, if the data are a Gaussian AR(1): gives β, ρ, and p.")]
NormBoundOption = Annotated[float | None, typer.Option(help="Λ, for rademacher.")]
ModesOption = Annotated[int, typer.Option(help="C, for rademacher.")]
EnergyOption = Annotated[float | None, typer.Option(help="The mean of ‖x‖², for rademacher.")]
TrainingOption = Annotated[float | None, typer.Option(help="The share of n that holdout is fitted on [default: 0.05].")]
CorrelationOption = Annotated[
    float | None, typer.Option(help="ρ of the state, at one step less than that spacing, for gap.")
]
KappaOption = Annotated[float | None, typer.Option(help="κ, with E loss² ≤ κ · risk², for kurtosis.")]
HorizonOption = Annotated[int, typer.Option(help="H, for martingale on forecasts so many steps ahead.")]


def bound(
    name: BoundName,
    n: Annotated[int, typer.Option(help="Pairs in the record.")],
    *,
    bits: Annotated[int | None, typer.Option(help="B, the bits of each parameter; holdout needs none.")] = None,
    loss_max: LossMaxOption = None,
    empirical: EmpiricalOption,
    params: ParamsOption = 1,
    delta: DeltaOption = 0.05,
    spacing: SpacingOption = None,
    beta: BetaOption = None,
    theta: ThetaOption = None,
    norm_bound: NormBoundOption = None,
    modes: ModesOption = 1,
    regressor_energy: EnergyOption = None,
    as_json: JsonFlag = False,
    training: TrainingOption = None,
    correlation: CorrelationOption = None,
    kappa: KappaOption = None,
    horizon: HorizonOption = 1,
) -> None:
    """Evaluate one bound."""
    if bits is None and _built_in_bound(name).uses_bits:
        raise InputError(f"{name} needs --bits, the bits of each parameter")
    value = qbjax.evaluate_bound(
        name,
        n=n,
        bits=bits or 0,
        params=params,
        loss_max=_loss_max(name, loss_max),
        empirical=empirical,
        delta=delta,
        spacing=spacing,
        beta=_ar1_beta(theta) if beta is None else beta,
        theta=theta,
        norm_bound=norm_bound,
        modes=modes,
        regressor_energy=regressor_energy,
        **_without_none(training=training),
        correlation=correlation,
        kappa=kappa,
        horizon=horizon,
    )
    _tell_caveat(name)
    if value.upper == math.inf:
        tell(f"note: with so few points {name} is +∞, which JSON gives as null")
    if as_json:
        print_json(asdict(value))
    else:
        rows = [(field, cell) for field, cell in asdict(value).items() if field != "bound" and cell is not None]
        print_table(["bound", name], rows)


def plan(
    name: BoundName,
    target: Annotated[float, typer.Option(help="The upper bound on the risk to reach.")],
    *,
    loss_max: LossMaxOption = None,
    empirical: EmpiricalOption,
    n: Annotated[int | None, typer.Option(help="Give n to ask how many bits it affords.")] = None,
    bits: Annotated[int | None, typer.Option(help="Give the bits of each parameter to ask for n.")] = None,
    params: ParamsOption = 1,
    delta: DeltaOption = 0.05,
    spacing: SpacingOption = None,
    beta: BetaOption = None,
    beta_scale: Annotated[float, typer.Option(help="With --beta-rate, β(k) = scale · rate^k.")] = 1.0,
    beta_rate: Annotated[float | None, typer.Option(help="The spacing is then chosen for you.")] = None,
    theta: ThetaOption = None,
    study: Annotated[Path | None, typer.Option(help="Take β, ρ, κ and the horizon from this study file.")] = None,
    norm_bound: NormBoundOption = None,
    modes: ModesOption = 1,
    regressor_energy: EnergyOption = None,
    as_json: JsonFlag = False,
    training: TrainingOption = None,
    correlation: CorrelationOption = None,
    kappa: KappaOption = None,
    horizon: HorizonOption = 1,
) -> None:
    """How many samples a target needs, or how many bits n affords."""
    if n is None and bits is None and not _built_in_bound(name).uses_bits:
        bits = 0
    if (n is None) == (bits is None):
        raise InputError("give --bits to ask for the number of samples, or --n to ask for the bits, but not both")
    study_constants = _study_constants(study, name, has_correlation=correlation is not None)
    geometric = None if beta_rate is None else qbjax.mixing.Geometric(beta_scale, beta_rate)
    beta_sources = [source for source in (beta, geometric, study_constants.get("beta")) if source is not None]
    if len(beta_sources) > 1:
        raise InputError("--beta, --beta-rate and --study each state the mixing; give one of them")
    solve, fixed_argument = (qbjax.samples_needed, {"bits": bits}) if n is None else (qbjax.affordable_bits, {"n": n})
    value = solve(
        name,
        target,
        **fixed_argument,
        params=params,
        loss_max=_loss_max(name, loss_max),
        empirical=empirical,
        delta=delta,
        spacing=spacing,
        beta=beta_sources[0] if beta_sources else _ar1_beta(theta),
        theta=theta,
        norm_bound=norm_bound,
        modes=modes,
        regressor_energy=regressor_energy,
        **_without_none(training=training),
        correlation=study_constants.get("correlation") if correlation is None else correlation,
        kappa=study_constants.get("kappa") if kappa is None else kappa,
        horizon=study_constants.get("horizon", 1) if horizon == 1 else horizon,
    )
    if value is not None:
        headline = (
            f"{value.n:,} samples are needed" if n is None else f"{n:,} samples afford {value.bits:,} bits a parameter"
        )
        at_spacing = f" at spacing {value.spacing:,}" if value.spacing else ""
        answer = f"{headline}: {name} is then {value.upper:.6g}{at_spacing}."
    elif target <= empirical:
        answer = "The target cannot be reached: no bound is below the empirical risk."
    elif n is not None:
        answer = f"The target cannot be reached with {n:,} samples, even at one bit a parameter."
    else:
        answer = "The target cannot be reached with up to 10^15 samples."
        if spacing and beta != 0:
            answer += " At a fixed spacing, mixing uses up δ as n grows: widen it, or give --beta-rate."
    _tell_caveat(name)
    if as_json:
        print_json(
            {"reachable": value is not None, "answer": answer, "target": target, **(asdict(value) if value else {})}
        )
    else:
        print(answer)


def _built_in_bound(name: str) -> "ListedBound":
    """Return the built-in bound of this name, or raise `InputError` if there is none."""
    return qbjax.bounds.BOUNDS[choice("the bound", name, qbjax.bounds.BOUNDS)]


def _without_none(**options: Any) -> dict[str, Any]:
    """Return the options that are not None, so that the callee's defaults apply to the rest."""
    return {name: value for name, value in options.items() if value is not None}


def _loss_max(name: str, loss_max: float | None) -> float:
    """Return M from `--loss-max`. Only a bound that allows an unbounded loss may omit it, and then M is infinite."""
    from qbjax.bounds.needs import UNBOUNDED

    if loss_max is None and UNBOUNDED not in _built_in_bound(name).allows:
        raise InputError(f"{name} needs --loss-max, the largest loss")
    return math.inf if loss_max is None else loss_max


def _tell_caveat(name: str) -> None:
    """Print the bound's caveat on standard error, if it has one."""
    if caveat := _built_in_bound(name).caveat:
        tell(f"note: {caveat}")


def _ar1_beta(theta: float | None) -> Callable[[int], float] | None:
    """Return β of the (x, y) pairs of a Gaussian AR(1) as a function of the lag, or None if there is no θ."""
    if theta is None:
        return None
    stable_theta = number("theta", theta, above=-1, below=1)
    # `ar1_beta` is for the outputs. A pair holds the previous output too, which shortens the gap by one step.
    return lambda lag: qbjax.mixing.ar1_beta(stable_theta, lag - 1)


def _study_constants(path: Path | None, name: str, *, has_correlation: bool) -> dict[str, Any]:
    """Return the constants that `--study` supplies to the bound `name`, or an empty dict if there is no study.

    If the bound needs ρ, the study must give it unless `--correlation` did (`has_correlation`).
    """
    if path is None:
        return {}
    from qbjax.cli.mixing import constants_of_study

    constants = constants_of_study(path, name, _built_in_bound(name))
    if "correlation" in _built_in_bound(name).needs and not (has_correlation or constants["correlation"]):
        raise InputError(f"the system of {path} has no known maximal correlation; give --spacing and --correlation")
    return constants
