"""An integer model as C99, with vectors that test it on the target."""

import re
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qbjax.deployment.integer_model import GUARD_BITS, IntegerModel, Term
from qbjax.deployment.scaling import FULL_SCALE, SIGNAL_BITS
from qbjax.errors import InputError
from qbjax.records.arx import Signals

MARK = "/* Written by qbjax export"
"""The start of every exported file, by which `export` knows the files that it may replace."""

_VECTORS = 256


class CTestVector(NamedTuple):
    """One step of the C test: the inputs, the prediction that is expected, and the output that is then pushed."""

    inputs: list[int]
    predicted: int
    pushed: int


def checked_name(name: str) -> str:
    """Return `name` if it can start the names of C files and functions, and otherwise raise."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise InputError(f"{name!r} is no name for C functions; give letters, digits and _, a letter first, and no .c")
    if name.endswith("_test"):
        raise InputError(f"{name}.c would be the test vectors of {name.removesuffix('_test')}; give another name")
    return name


def c_files(model: IntegerModel, name: str, columns: Sequence[object], remarks: Sequence[str]) -> dict[str, str]:
    """Return the text of NAME.h, NAME.c and NAME_test.c, by file name.

    `columns` names the output and then each input. `remarks` are paragraphs for the header's opening comment.
    """
    import jinja2

    signals = list(zip(map(_comment, columns), model.scalings, strict=True))
    products = [(_expression(model, term), *product) for term, product in zip(model.terms, model.products, strict=True)]
    context = {
        "mark": MARK,
        "name": name,
        "verdict": [line for remark in remarks for line in textwrap.wrap(_comment(remark), 110)],
        "signals": signals,
        "inputs": model.input_count,
        "kept_outputs": max(model.orders.na, 1),
        "kept_inputs": _kept_inputs(model),
        "products": [(expression, factor, shift) for expression, factor, shift in products if factor],
        "signal_bits": SIGNAL_BITS,
        "guard_bits": GUARD_BITS,
        "limit": FULL_SCALE - 1,
        "vectors": vectors_for(model),
    }
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    return {f"{name}{end}": templates.get_template(f"model{end}").render(context) for end in (".h", ".c", "_test.c")}


def state_bytes(model: IntegerModel) -> int:
    """Return the size of the C struct that holds the past outputs and inputs."""
    return 4 * (max(model.orders.na, 1) + model.input_count * _kept_inputs(model))


def vectors_for(model: IntegerModel) -> list[CTestVector]:
    """Return test vectors that start from a reset: signals at their extremes, then in range, and last a free run."""
    rng = np.random.default_rng(0)
    start = model.orders.start
    delay = model.orders.delay
    raw = rng.integers(-FULL_SCALE // 4, FULL_SCALE // 4, (1 + model.input_count, _VECTORS + delay))
    extremes = [-(2**31), -FULL_SCALE, 1 - FULL_SCALE, -1, 0, 1, FULL_SCALE - 1, FULL_SCALE, 2**31 - 1]
    raw[:, : _VECTORS // 4] = rng.choice(extremes, (len(raw), _VECTORS // 4))
    saturated = np.pad(raw.clip(1 - FULL_SCALE, FULL_SCALE - 1), ((0, 0), (start, 0)))
    x = model.orders.regressors(Signals(saturated[0], saturated[1:]), start + np.arange(raw.shape[1]))
    free_start = -_VECTORS // 4
    predicted = model.predict(x)[0]
    raw[0, free_start:] = predicted[free_start:] = model.run(x[:, free_start:])
    return list(map(CTestVector, raw[1:].T.tolist(), predicted.tolist(), raw[0].tolist()))


def _kept_inputs(model: IntegerModel) -> int:
    """Return how many past values of each input the C state holds."""
    return model.orders.delay + model.orders.nb - 1 if model.orders.nb else 0


def _expression(model: IntegerModel, term: Term) -> str:
    """Return the C expression for the value of a term."""

    def regressor(index: int) -> str:
        signal, lag = model.orders.lags(model.input_count)[index]
        if signal == 0:
            return f"state->y[{lag - 1}]"
        return f"state->u[{signal - 1}][{lag - 1}]" if lag else f"saturated(u[{signal - 1}])"

    if len(term) > 1:
        return f"product({_expression(model, term[:-1])}, {regressor(term[-1])})"
    return regressor(term[0]) if term else f"INT32_C({FULL_SCALE})"


def _comment(text: object) -> str:
    """Make text safe in a C comment, leaving nothing that could end the comment or a line, or form a trigraph."""
    plain = str(text).replace("²", "^2").replace("±", "+-")
    return re.sub(r"[^A-Za-z0-9 .,:;%^+'\-_()\[\]]", "_", plain)
