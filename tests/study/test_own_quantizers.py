"""Users' quantizers, lists of bits and ranges, and fits that are given the quantizer."""

import itertools
import math

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import qbjax
from qbjax.quantizers import Quantizer, fixed_point
from qbjax.study.adapters.model_class import list_members
from qbjax.study.adapters.quantizer import QuantizerOfFit, UserQuantizer
from qbjax.study.run.cluster import _pickled_with_code
from qbjax.study.spec.conditions import resolve_one
from qbjax.study.trial.host import Host

WEIGHTS = [0.55, -0.3]
STUDY = {"n": 300, "trials": 8, "bounds": ["slow"], "spacing": 30, "mixing": "ignore", "reference_points": 640}
STUDY |= {"system": {"kind": "arx", "coefficients": WEIGHTS}, "loss": {"kind": "exceedance", "tolerance": 1}}
LISTS = {"kind": "fixed", "bits": [2, 4], "range": [1, 0.25]}
BOOK = [-0.5, -0.125, 0.0, 0.4]


def condition(quantizer, **changes):
    return resolve_one(qbjax.load_study(STUDY | {"quantizer": quantizer} | changes), 0)


def rounded(values, bits, sizes):
    """Two's-complement rounding in plain NumPy."""
    half = 2.0 ** (np.array(bits) - 1)
    return np.clip(np.round(values / np.array(sizes) * half), -half, half - 1) * sizes / half


def least_squares(study, trial):
    record = qbjax.simulate(study, trial).to_numpy(float)
    return np.linalg.lstsq(record[:, :-1], record[:, -1], rcond=None)[0]


def parameters(result):
    return result.trials().filter(like="parameter.").to_numpy()


def uniform(values, bits, step=0.3):
    return jnp.clip(jnp.round(values / step), -(2 ** (bits - 1)), 2 ** (bits - 1) - 1) * step


def powers_of_two(values):
    return jnp.where(values < 0, -1, 1) * 2 ** jnp.clip(jnp.round(jnp.log2(abs(values))), -4, -1)


def with_its_own_estimator(values):
    return values + jax.lax.stop_gradient(uniform(values, 2) - values)


def absmax(values):
    scale = abs(values).max()
    return jnp.round(values / scale) * scale


class Codebook:
    bits = 2

    def __init__(self, book=BOOK):
        self.book = np.array(book)

    def __call__(self, values):
        return jnp.asarray(self.book)[abs(values[..., None] - self.book).argmin(-1)]


class Unrounded(Quantizer):
    def __call__(self, values):
        return values


@pytest.mark.parametrize(
    ("quantizer", "grids"),
    [
        ({"kind": uniform, "bits": 12}, [0.3 * np.arange(-2048, 2048)] * 2),
        ({"kind": powers_of_two, "bits": 3}, [[-0.5, -0.25, -0.125, -0.0625, 0.0625, 0.125, 0.25, 0.5]] * 2),
        ({"kind": with_its_own_estimator, "bits": 2}, [[-0.6, -0.3, 0, 0.3]] * 2),
        ({"kind": jnp.sign, "bits": math.log2(3)}, [[-1, 0, 1]] * 2),
        ({"kind": uniform, "bits": 1, "step": np.array([0.5, 0.3])}, [[-0.5, 0], [-0.3, 0]]),
        ({"kind": lambda values: jnp.where(values > 0, -1.0, 2.0), "bits": 1}, [[-1, 2]] * 2),
        (Codebook, [BOOK] * 2),
        (LISTS, [[-1, -0.5, 0, 0.5], np.arange(-8, 8) / 32]),
    ],
    ids=["wide", "powers", "estimator", "ternary", "scales", "not idempotent", "class", "lists"],
)
def test_each_parameter_has_its_values_and_k_is_their_sum(quantizer, grids):
    resolved = condition(quantizer)
    for place, grid in enumerate(grids):
        np.testing.assert_allclose(resolved.setup.rounding.select(place).grid(), grid, rtol=1e-6)
    assert resolved.total_bits == pytest.approx(sum(math.log2(len(grid)) for grid in grids))
    if resolved.total_bits < 8:
        members = list_members(resolved.setup, resolved.shape)
        np.testing.assert_allclose(members[:, 0], list(itertools.product(*grids)), rtol=1e-6)


@pytest.mark.parametrize(
    ("quantizer", "message"),
    [
        ({"kind": lambda values: values, "bits": 8}, "over 512 values.*grow without end"),
        ({"kind": lambda values: jnp.clip(values, -1, 1), "bits": 8}, "Round more coarsely"),
        ({"kind": lambda v: jnp.clip(jnp.round(v), -2, 2), "bits": 2}, r"5 values \(-2, -1, 0, 1, 2\).*bits = 2.33"),
        ({"kind": lambda v: jnp.clip(jnp.round(v), -2048, 2048), "bits": 12}, "4,097 values.*pays for 4,096"),
        ({"kind": absmax, "bits": 2}, "depend on the rest of the array"),
        ({"kind": lambda v: uniform(v + np.random.uniform(size=v.shape), 2), "bits": 2}, "global generator"),
        ({"kind": lambda values: values * jnp.nan, "bits": 2}, "no finite value"),
        ({"kind": lambda values: values.sum(), "bits": 2}, r"for \(1, 2\) it returned the shape \(\)"),
        ({"kind": lambda values: np.sign(values), "bits": 2}, "JAX cannot trace this"),
        ({"kind": lambda: 0, "bits": 2}, r"must take \(values"),
        ({"kind": powers_of_two}, "states no bits"),
        ({"kind": uniform}, "needs bits"),
        ({"kind": uniform, "bits": 21}, "at most 20"),
        ({"kind": uniform, "bits": [2, 2]}, "give a finite number"),
        ({"kind": uniform, "bits": 2, "stpe": 1}, "did you mean 'step'"),
        (Unrounded(2.0, 1.0, -2.0, 1.0, 32.0, 0.0), "K would be false"),
        (LISTS | {"bits": [2], "range": 1}, "length 1, but the count of float parameters is 2"),
        (LISTS | {"bits": [2, 2, 2]}, "bits has length 3 and range 2"),
        (LISTS | {"bits": [2, 0]}, r"bits\[1\] is 0"),
        (LISTS | {"range": []}, r"range is \[\]"),
    ],
)
def test_a_false_k_and_bad_input_are_refused_with_the_cause(quantizer, message):
    with pytest.raises(qbjax.InputError, match=message):
        condition(quantizer)


class Nested:
    def fit(self, key, x, y):
        return {"z": jnp.float32(0.3), "count": jnp.int8(3), "a": jnp.full((2, 2), 0.3)}

    def predict(self, params, x):
        return params["z"] * params["a"][0] @ x


def test_lists_follow_the_sorted_leaves_row_by_row_and_pass_over_integers():
    bits = [2, 3, 5, 7, 8]
    resolved = condition({"kind": "fixed", "bits": bits, "range": 1}, model=Nested())
    params = Host(resolved, 0).quantize(jax.device_get(Nested().fit(None, None, None)))
    assert [*params["a"].ravel(), params["z"]] == rounded(0.3, bits, 1).tolist() and params["count"] == 3
    assert resolved.total_bits == sum(bits) + 8


def test_norm_bound_rounds_toward_zero_and_needs_that_value():
    host = Host(condition(Codebook, model={"norm_bound": 0.45}), 0)
    assert host.quantize(np.array([[0.3, 0.01]]))[0] == pytest.approx([0.4, 0])
    assert host.quantize(np.array([[0.3, -0.32]])).tolist() == [[0, -0.125]]
    with pytest.raises(qbjax.InputError, match="toward 0, which is no value"):
        condition({"kind": powers_of_two, "bits": 3}, model={"norm_bound": 1})


def test_a_plug_in_travels_to_a_cluster_with_its_levels():
    (sent,), _, _ = cloudpickle.loads(_pickled_with_code([condition(Codebook)], 1, None))
    assert Host(sent, 0).quantize(np.array([[0.3, -9.0]]))[0] == pytest.approx([0.4, -0.5])


@pytest.mark.slow
def test_a_sweep_of_lists_rounds_as_numpy_and_pays_their_sum():
    study = STUDY | {"quantizer": LISTS, "sweep": {"quantizer.bits": [[2, 4], [7, 3]]}}
    result, fits = qbjax.run(study), np.array([least_squares(study, trial) for trial in range(8)])
    expected = [rounded(fits, bits, LISTS["range"]) for bits in ([2, 4], [7, 3])]
    np.testing.assert_array_equal(parameters(result), np.vstack(expected))
    assert result.summary().total_bits.tolist() == [6, 10]
    assert result.rows()[0]["saturated"] == ((fits > [0.5, 7 / 32]) | (fits < [-1, -0.25])).any(1).sum()


def leaky(values, book, leak):
    """A codebook that lets through the numbers within 10⁻⁵ of `leak`, which is too narrow a gap for the search."""
    book = jnp.array(book)
    return jnp.where(abs(values - leak) < 1e-5, values, book[abs(values[..., None] - book).argmin(-1)])


@pytest.mark.slow
def test_trials_use_the_plug_in_and_one_that_leaves_its_values_fails(tmp_path):
    fits = np.array([least_squares(STUDY, trial) for trial in range(8)])
    books = [BOOK, [-0.35, -0.25, 0.5, 0.6]]
    study = STUDY | {"quantizer": {"kind": leaky, "bits": 2, "leak": fits[3, 0]}, "sweep": {"quantizer.book": books}}
    result = qbjax.run(study, out=tmp_path)
    expected = np.array([np.take(book, abs(fits[..., None] - book).argmin(-1)) for book in books])
    expected[:, 3, 0] = np.nan
    np.testing.assert_allclose(parameters(result), np.vstack(expected), rtol=1e-6)
    # The exceedance loss of a NaN is 0, so nothing but the test of the parameters fails the trial.
    assert result.trials()["slow.status"].tolist() == (["ok"] * 3 + ["invalid_fit"] + ["ok"] * 4) * 2
    assert qbjax.replay(study, 3, plain=True).bounds.status.tolist() == ["invalid_fit"]
    assert result.rows()[1]["saturated"] == ((fits < -0.35) | (fits > 0.6)).any(1).sum()
    assert [row["precision"] for row in result.rows()] == ["float32"] * 2
    with pytest.raises(qbjax.InputError, match="quantizer"):
        qbjax.run(study | {"quantizer": study["quantizer"] | {"bits": 3}}, out=tmp_path)


def test_a_changed_global_or_a_number_that_code_branches_on_gets_its_own_program():
    settings = {}

    def branching(values, step):
        return uniform(values, 2, settings["factor"] * (step if step > 0.2 else 2 * step))

    for settings["factor"], step, expected in [(1, 0.25, 0.25), (1, 0.15, 0.3), (2, 0.15, 0.6)]:
        host = Host(condition({"kind": branching, "bits": 2, "step": step}), 0)
        assert host.quantize(np.array([[9.0, 0.0]]))[0] == pytest.approx([expected, 0])


@pytest.mark.slow
def test_the_refit_of_a_plug_in_is_that_of_the_same_built_in_format():
    study = STUDY | {"bounds": ["refit"], "training": 0.2, "epsilon": 0.07}
    formats = {"kind": uniform, "bits": 5, "step": 1 / 16}, {"kind": "fixed", "bits": 5, "range": 1}
    own, built_in = (qbjax.replay(study | {"quantizer": each}, 0, plain=True) for each in formats)
    np.testing.assert_array_equal(own.covered["refit"], built_in.covered["refit"])
    for epsilon, is_stuck in ((0.06, True), (0.07, False)):
        notes = condition(formats[0], bounds=["refit"], epsilon=epsilon).notes
        assert any("cannot move" in note for note in notes) == is_stuck


def test_a_fit_gets_exact_values_with_a_straight_through_derivative():
    own = UserQuantizer(lambda values: uniform(values, 2) + 3 * (values - jax.lax.stop_gradient(values)), 2, {})
    for quantizer, values, slope in ((own, [0.3, -0.3], 3), (fixed_point([2, 4], 1), [0.5, -0.25], 0)):
        given, params = QuantizerOfFit(quantizer), {"a": 0.4, "b": jnp.array([-0.2])}

        def squares(params, given=given, **options):
            return sum((leaf**2).sum() / 2 for leaf in jax.tree.leaves(given(params, **options)))

        gradients = jax.jit(lambda p, f=squares: [jax.grad(f)(p), jax.grad(f)(p, straight_through=False)])(params)
        assert np.hstack(jax.tree.leaves(gradients)) == pytest.approx([*values, *slope * np.array(values)])


class Linear:
    def predict(self, weights, x):
        return weights @ x


class Corrected(Linear):
    """Rounds the first weight, and fits the second to what is left."""

    def fit(self, rng, x, y, quantizer):
        weights = quantizer(np.linalg.lstsq(x, y, rcond=None)[0])
        weights[1] = x[:, 1] @ (y - weights[0] * x[:, 0]) / (x[:, 1] @ x[:, 1])
        return weights


class Exhaustive(Linear):
    """Reads the grid, which needs the quantizer's numbers as they are, and not traced."""

    def fit(self, key, x, y, *, quantizer):
        grid = jnp.array(list(itertools.product(*(quantizer.select(place).grid() for place in range(2)))))
        return grid[((grid @ x.T - y) ** 2).sum(1).argmin()]


def test_a_fit_is_given_the_studys_quantizer_in_numpy_and_in_jax():
    host = Host(condition({"kind": uniform, "bits": 3}, model=Corrected()), 0)
    record = host.simulate()
    x, y = np.asarray(record.x.T), np.asarray(record.y)
    first = rounded(np.linalg.lstsq(x, y, rcond=None)[0][0], 3, 1.2)
    second = np.linalg.lstsq(x[:, 1:], y - first * x[:, 0], rcond=None)[0][0]
    assert host.fit(record) == pytest.approx([first, second], rel=1e-5)

    for size in (1, 0.7):
        grid = np.array(list(itertools.product(np.arange(-2, 2) * size / 2, np.arange(-8, 8) * size / 8)))
        host = Host(condition(LISTS | {"range": size}, model=Exhaustive()), 0)
        assert host.quantized_fit(record).params == pytest.approx(grid[((grid @ x.T - y) ** 2).sum(1).argmin()])


def test_training_through_the_quantizer_beats_rounding_afterwards():
    """The regressor comes twice, so only the sum of the weights matters. Plain descent moves both alike, to 0.35
    and 0.15, which a quantizer that rounds down takes to 0."""
    x = np.random.default_rng(0).standard_normal((200, 1)).repeat(2, 1)
    model, quantizer = Linear(), QuantizerOfFit(UserQuantizer(lambda values: jnp.floor(2 * values) / 2, 8, {}))
    model.init = lambda key, d: jnp.array([0.2, 0.0])
    for given, expected in ((None, 0), (quantizer, 0.5)):
        options = {"optimizer": optax.sgd(0.05), "steps": 50, "quantizer": given}
        fitted = qbjax.models.gradient_fit(model, jax.random.key(0), x, 0.5 * x[:, 0], **options)
        assert quantizer(fitted).sum() == expected
