"""A linear system of python-control as the built-in `StateSpace`."""

import math
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from qbjax.errors import InputError, number
from qbjax.systems.libraries import library
from qbjax.systems.vector import StateSpace


def from_control(system: Any, dt: float | None = None, **options: Any) -> StateSpace:
    """Convert a linear system of [python-control](https://python-control.readthedocs.io) into a `StateSpace`.

    So white normal inputs of variance 1 drive it, its outputs are measured with noise, and it has that class's proved β
    and exact risks. A nonlinear system is refused. It needs the extra `control`, but not Slycot.

    Args:
        system: a `control.StateSpace` or `control.TransferFunction`, with any number of inputs and outputs.
        dt: the sampling time of a continuous system, whose inputs are held between samples (a zero-order hold).
        **options: those of `StateSpace`, such as `noise_std`, `na` and `nb`. `process_std` is that of the noise added
            to the state at each sample, so a transfer function, which has no state of its own, cannot have one.

    Returns:
        The `StateSpace`. Its regressors include the present input only if the system has a direct term.
    """
    control = library("control")
    if isinstance(system, control.TransferFunction):
        if options.get("process_std"):
            raise InputError("a transfer function has no state for process_std to disturb; give a control.StateSpace")
        system = _realised(system)
    elif not isinstance(system, control.StateSpace):
        remedy = "give a control.StateSpace or a control.TransferFunction"
        if isinstance(system, control.NonlinearIOSystem):
            remedy = "use control.linearize, or call control.input_output_response in a function simulate(rng, n)"
        raise InputError(f"system is a {type(system).__name__}, which has no linear state-space form; {remedy}")

    dt = None if dt is None else number("dt", dt, above=0)
    if not system.nstates:  # a static gain gets one idle state, since `StateSpace` needs one
        return StateSpace([[0]], np.zeros((1, system.ninputs)).tolist(), [[0]] * system.noutputs, system.D, **options)
    if system.dt is None:
        raise InputError("the system's timebase is None; build it with dt=0 if it is continuous, or else with its dt")
    if system.isctime():
        if dt is None:
            raise InputError("the system is continuous; give dt, the time between samples")
        system = system.sample(dt, "zoh")
    elif dt is not None and system.dt is not True and not math.isclose(dt, system.dt):
        raise InputError(
            f"dt is {dt:g}, but the system is discrete with a sampling time of {system.dt:g}; leave dt out"
        )
    return StateSpace(system.A, system.B, system.C, system.D if system.D.any() else None, **options)


def _realised(transfer: Any) -> Any:
    """Return a state-space form of a transfer function, in which each entry of its matrix has its own states.

    python-control needs Slycot for several inputs or outputs. This form is not minimal, but has the same response.
    """
    control = library("control")
    outputs, inputs = transfer.noutputs, transfer.ninputs
    try:
        entries = [control.tf2ss(transfer[index], method="scipy") for index in np.ndindex(outputs, inputs)]
    except ValueError as error:
        raise InputError(f"the transfer function has no state-space form ({error}); give a proper one") from None
    A, B, C, D = (block_diag(*(getattr(entry, name) for entry in entries)) for name in "ABCD")
    fan_out, add_up = np.tile(np.eye(inputs), (outputs, 1)), np.repeat(np.eye(outputs), inputs, axis=1)
    return control.ss(A, B @ fan_out, add_up @ C, add_up @ D @ fan_out, transfer.dt)
