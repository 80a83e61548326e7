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

Name = Annotated[str, typer.Argument(help="A built-in bound, such as fast or kl; docs/bounds.md has them all.")]
Params = Annotated[int, typer.Option(help="p, the number of parameters.")]
LossMax = Annotated[float | None, typer.Option(help="M, the largest loss; kurtosis needs none.")]
Empirical = Annotated[float, typer.Option(help="The empirical risk.")]
Delta = Annotated[float, typer.Option(help="δ, the chance that the bound may fail.")]
Spacing = Annotated[int | None, typer.Option(help="a, for the bounds that pay for mixing.")]
Beta = Annotated[float | None, typer.Option(help="β of the pairs at that spacing.")]
Theta = Annotated[float | None, typer.Option(help="θ, if the data are a Gaussian AR(1): gives β, ρ, and p.")]
NormBound = Annotated[float | None, typer.Option(help="Λ, for rademacher.")]
Modes = Annotated[int, typer.Option(help="C, for rademacher.")]
Energy = Annotated[float | None, typer.Option(help="The mean of ‖x‖², for rademacher.")]
Training = Annotated[float | None, typer.Option(help="The share of n that holdout is fitted on [default: 0.05].")]
Correlation = Annotated[float | None, typer.Option(help="ρ of the state, at one step less than that spacing, for gap.")]
Kappa = Annotated[float | None, typer.Option(help="κ, with E loss² ≤ κ · risk², for kurtosis.")]
Horizon = Annotated[int, typer.Option(help="H, for martingale on forecasts so many steps ahead.")]


def bound(
    name: Name,
    n: Annotated[int, typer.Option(help="Pairs in the record.")],
    *,
    bits: Annotated[int | None, typer.Option(help="B, the bits of each parameter; holdout needs none.")] = None,
    loss_max: LossMax = None,
    empirical: Empirical,
    params: Params = 1,
    delta: Delta = 0.05,
    spacing: Spacing = None,
    beta: Beta = None,
    theta: Theta = None,
    norm_bound: NormBound = None,
    modes: Modes = 1,
    regressor_energy: Energy = None,
    as_json: JsonFlag = False,
    training: Training = None,
    correlation: Correlation = None,
    kappa: Kappa = None,
    horizon: Horizon = 1,
) -> None:
    """Evaluate one bound."""
    if bits is None and _listed(name).uses_bits:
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
        **_given(training=training),
        correlation=correlation,
        kappa=kappa,
        horizon=horizon,
    )
    _caveat(name)
    if value.upper == math.inf:
        tell(f"note: with so few points {name} is +∞, which JSON gives as null")
    if as_json:
        print_json(asdict(value))
    else:
        print_table(["bound", name], [item for item in list(asdict(value).items())[1:] if item[1] is not None])


def plan(
    name: Name,
    target: Annotated[float, typer.Option(help="The upper bound on the risk to reach.")],
    *,
    loss_max: LossMax = None,
    empirical: Empirical,
    n: Annotated[int | None, typer.Option(help="Give n to ask how many bits it affords.")] = None,
    bits: Annotated[int | None, typer.Option(help="Give the bits of each parameter to ask for n.")] = None,
    params: Params = 1,
    delta: Delta = 0.05,
    spacing: Spacing = None,
    beta: Beta = None,
    beta_scale: Annotated[float, typer.Option(help="With --beta-rate, β(k) = scale · rate^k.")] = 1.0,
    beta_rate: Annotated[float | None, typer.Option(help="The spacing is then chosen for you.")] = None,
    theta: Theta = None,
    study: Annotated[Path | None, typer.Option(help="Take β, ρ, κ and the horizon from this study file.")] = None,
    norm_bound: NormBound = None,
    modes: Modes = 1,
    regressor_energy: Energy = None,
    as_json: JsonFlag = False,
    training: Training = None,
    correlation: Correlation = None,
    kappa: Kappa = None,
    horizon: Horizon = 1,
) -> None:
    """How many samples a target needs, or how many bits n affords."""
    if n is None and bits is None and not _listed(name).uses_bits:
        bits = 0
    if (n is None) == (bits is None):
        raise InputError("give --bits to ask for the number of samples, or --n to ask for the bits, but not both")
    study_constants = _of_study(study, name, has_correlation=correlation is not None)
    beta_sources = [
        source
        for source in (beta, _geometric(beta_scale, beta_rate), study_constants.get("beta"))
        if source is not None
    ]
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
        **_given(training=training),
        correlation=study_constants.get("correlation") if correlation is None else correlation,
        kappa=study_constants.get("kappa") if kappa is None else kappa,
        horizon=study_constants.get("horizon", 1) if horizon == 1 else horizon,
    )
    if value is not None:
        at_spacing = f" at spacing {value.spacing:,}" if value.spacing else ""
        headline = (
            f"{value.n:,} samples are needed" if n is None else f"{n:,} samples afford {value.bits:,} bits a parameter"
        )
        answer = f"{headline}: {name} is then {value.upper:.6g}{at_spacing}."
    elif target <= empirical:
        answer = "The target cannot be reached: no bound is below the empirical risk."
    elif n is not None:
        answer = f"The target cannot be reached with {n:,} samples, even at one bit a parameter."
    else:
        spacing_advice = (
            " At a fixed spacing, mixing uses up δ as n grows: widen it, or give --beta-rate."
            if spacing and beta != 0
            else ""
        )
        answer = f"The target cannot be reached with up to 10^15 samples.{spacing_advice}"
    _caveat(name)
    if as_json:
        print_json(
            {"reachable": value is not None, "answer": answer, "target": target, **(asdict(value) if value else {})}
        )
    else:
        print(answer)


def _listed(name: str) -> "ListedBound":
    """Return the built-in bound of this name, or raise `InputError` if there is none."""
    return qbjax.bounds.BOUNDS[choice("the bound", name, qbjax.bounds.BOUNDS)]


def _given(**options: Any) -> dict[str, Any]:
    """Return the options that are not None, so that the callee's defaults apply to the rest."""
    return {name: value for name, value in options.items() if value is not None}


def _loss_max(name: str, given: float | None) -> float:
    """Return M from `--loss-max`. Only a bound that allows an unbounded loss may omit it, and then M is infinite."""
    from qbjax.bounds.needs import UNBOUNDED

    if given is None and UNBOUNDED not in _listed(name).allows:
        raise InputError(f"{name} needs --loss-max, the largest loss")
    return math.inf if given is None else given


def _caveat(name: str) -> None:
    """Print the bound's caveat on standard error, if it has one."""
    if caveat := _listed(name).caveat:
        tell(f"note: {caveat}")


def _ar1_beta(theta: float | None) -> Callable[[int], float] | None:
    """Return β of the (x, y) pairs of a Gaussian AR(1) as a function of the lag, or None if there is no θ."""
    if theta is None:
        return None
    stable_theta = number("theta", theta, above=-1, below=1)
    # `ar1_beta` is for the outputs. A pair holds the previous output too, which shortens the gap by one step.
    return lambda lag: qbjax.mixing.ar1_beta(stable_theta, lag - 1)


def _geometric(scale: float, rate: float | None) -> Callable[[int], float] | None:
    """Return the function β(k) = min(1, scale · rate^k), or None if there is no rate."""
    return None if rate is None else qbjax.mixing.Geometric(scale, rate)


def _of_study(path: Path | None, name: str, *, has_correlation: bool) -> dict[str, Any]:
    """Return the constants that `--study` supplies to the bound `name`, or an empty dict if there is no study.

    If the bound needs ρ, the study must give it unless `--correlation` did (`has_correlation`).
    """
    if path is None:
        return {}
    from qbjax.cli.mixing import constants_of_study

    constants = constants_of_study(path, name, _listed(name))
    if "correlation" in _listed(name).needs and not (has_correlation or constants["correlation"]):
        raise InputError(f"the system of {path} has no known maximal correlation; give --spacing and --correlation")
    return constants
