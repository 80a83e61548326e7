import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

import qbjax
from examples.filtered import simulate
from qbjax.study.spec.conditions import resolve_one
from qbjax.study.spec.study_file import KEYS, TABLES, sweep_points
from tests.support import Tanh


def resolved(**changes):
    return resolve_one(qbjax.load_study({"n": 1000} | changes), 0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"trails": 5}, "'trails'; did you mean 'trials'"),
        ({"delta": 1.5}, "delta is 1.5; give a finite number above 0 and below 1"),
        ({"n": 10**12}, "n is .* to 100,000,000"),
        ({"n": None}, "n is missing"),
        ({"trials": True}, "trials"),
        ({"spacing": 2000}, "spacing = 2,000 leaves no pair of blocks in n = 1,000"),
        ({"bounds": ["fats"]}, "did you mean 'fast'"),
        ({"bounds": ["kl", "kl"]}, "twice"),
        ({"bounds": ["rademacher"]}, "norm_bound"),
        ({"bounds": ["gaussian"], "system": "independent"}, "Gaussian AR"),
        ({"system": {"kind": "ar1", "thetta": 0.1}}, "did you mean 'theta'"),
        ({"loss": {"trials": 9}}, "move it above"),
        ({"system": "missing.py:X"}, "no plug-in file"),
        ({"quantizer": {"kind": "fixed", "bits": 8}}, "needs range"),
        ({"quantizer": {"kind": "fixed", "bits": 33, "range": 1}}, r"\[quantizer\] bits is 33"),
        ({"event": "uniform"}, "2.32 models.*use fewer bits"),
        ({"system": Tanh(), "bounds": ["fast"]}, r"beta\(k\), or add a \[mixing\]"),
        ({"system": simulate}, r"add a \[mixing\]"),
        ({"system": simulate, "mixing": "ignore", "bounds": ["martingale"]}, "no path risk"),
        ({"sweep": {"n": list(range(2, 500)), "seed": list(range(500))}}, "249,000 conditions"),
        ({"sweep": {"bits": [4]}}, "cannot sweep 'bits'"),
    ],
)
def test_mistakes_name_the_key_and_the_remedy(changes, message):
    with pytest.raises(qbjax.InputError, match=message):
        resolved(**changes)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, {"slow": "exact", "fast": "exact", "kl": "exact", "betting": "exact", "gaussian": "none"}),
        ({"system": "independent"}, dict.fromkeys(["iid", "slow", "fast", "kl", "betting"], "exact")),
        ({"system": Tanh()}, {"martingale": "none"}),
        ({"bounds": ["iid", "fast"], "mixing": {"scale": 2, "rate": 0.5}}, {"iid": "assumed", "fast": "assumed"}),
        ({"system": "switched-arx", "bounds": ["kl"]}, {"kl": "estimated"}),
    ],
)
def test_which_bounds_apply_and_where_beta_comes_from(changes, expected):
    assert {bound.name: bound.mixing for bound in resolved(**changes).bounds} == expected


def test_bits_count_every_mode_and_the_intercept():
    model = {"kind": "switched", "modes": 2, "intercept": True}
    assert (
        resolved(system={"kind": "arx", "coefficients": [0.5, 0.1]}, model=model, quantizer="float8_e5m2").total_bits
        == 48
    )


def test_a_file_from_windows_with_an_unquoted_sweep_key(tmp_path):
    path = tmp_path / "study.toml"
    path.write_bytes("n = 2e3\r\n[sweep]\r\nloss.clip = [1, 2]\r\n".encode("utf-8-sig"))
    assert [(point.n, point.loss["clip"]) for _, point in sweep_points(qbjax.load_study(path))] == [
        (2000, 1),
        (2000, 2),
    ]


scalars = (
    st.integers(-2, 50)
    | st.floats()
    | st.booleans()
    | st.sampled_from(["", "auto", "fixed", "arx", "markov", "a:b", ":", "kl"])
)
names = st.sampled_from(
    ["kind", "theta", "bits", "range", "clip", "coefficients", "transition", "values", "rate", "n", "loss.clip"]
)
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3), max_leaves=5
)


@given(st.dictionaries(st.sampled_from(KEYS + TABLES), values, max_size=2))
def test_any_table_resolves_or_is_refused_clearly(table):
    try:
        assert resolved(**table).total_bits >= 1
    except qbjax.InputError as error:
        assert str(error)


@given(content=st.binary(max_size=30) | st.text('n=[]"1.\n,{}', max_size=20).map(str.encode))
def test_any_bytes_load_or_are_refused_clearly(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "any.toml"
    path.write_bytes(content)
    with contextlib.suppress(qbjax.InputError):
        assert sweep_points(qbjax.load_study(path))
