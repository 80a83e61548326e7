import pytest

import qbjax
from qbjax.mixing import Geometric

SETTING = {"loss_max": 36, "empirical": 0.98, "params": 4, "beta": Geometric(1, 0.5)}


@pytest.mark.parametrize("name", ["iid", "slow", "fast", "kl", "martingale"])
def test_answers_are_on_the_edge(name):
    n = qbjax.samples_needed(name, 1.3, bits=8, **SETTING).n
    uppers = [qbjax.evaluate_bound(name, n=size, bits=8, **SETTING).upper for size in (n - 1, n)]
    assert uppers[0] > 1.3 >= uppers[1]
    assert qbjax.affordable_bits(name, 1.3, n=n, **SETTING).bits == 8


def test_unreachable_targets():
    assert qbjax.samples_needed("fast", 0.9, bits=8, **SETTING) is None
    assert qbjax.samples_needed("fast", 1.0, bits=8, **SETTING | {"spacing": 10, "beta": 1e-4}) is None
    assert qbjax.affordable_bits("fast", 1.0, n=100, **SETTING) is None


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"delta": 1.0}, "delta"),
        ({"empirical": 40}, "empirical"),
        ({"spacing": 2000}, "raise n or lower the spacing"),
        ({"beta": 0.01}, "inadmissible"),
        ({"beta": None}, "needs the spacing and β"),
    ],
)
def test_bad_settings_are_named(changes, message):
    with pytest.raises(qbjax.InputError, match=message):
        qbjax.evaluate_bound("fast", **SETTING | {"n": 1000, "bits": 8, "spacing": 5, "beta": 0.0} | changes)
