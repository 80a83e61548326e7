import pytest
from scipy.stats import binomtest

import qbjax
from tests.support import FALSE_ALARM, ROOT

STUDIES = ROOT / "experiments/studies"
FAULTS = sorted(STUDIES.glob("faults/*.toml"))
# From binomial sums.
PROBABILITIES = (0.116052, 6.7e-9, 0.048159, 0.702286, 0.666090, 0.008170)
CONTROLS = dict(zip(sorted(STUDIES.glob("controls/*.toml")), PROBABILITIES, strict=True))
VERDICTS = ({"violated"}, {"holds"}, {"holds", "inconclusive"}, {"violated"}, {"violated"}, {"holds"})


@pytest.mark.parametrize(
    ("path", "verdicts"), list(zip(CONTROLS, VERDICTS, strict=True)), ids=[path.stem for path in CONTROLS]
)
def test_controls_follow_their_exact_law(path, verdicts):
    """Each raises a false alarm once in 10⁵; the third's verdict once in 10³."""
    (row,) = qbjax.run(path).rows()
    assert row["failed"] == row["undecided"] == 0
    assert binomtest(row["violations"], row["trials"], CONTROLS[path]).pvalue > 1e-5, row
    assert row["verdict"] in verdicts
    assert (row["tightness"] > 1) == (row["rate"] > row["delta"])


@pytest.mark.long
@pytest.mark.parametrize("path", FAULTS, ids=lambda path: path.stem)
def test_tight_bounds_hold_and_every_dropped_term_is_convicted(path):
    rows = qbjax.run(path).rows()
    assert [row["verdict"] == "violated" for row in rows] == ["without" in row["bound"] for row in rows]
    if path == STUDIES / "faults/coins.toml":
        # Without either term, martingale fails exactly when some coin never shows 1.
        exact = 1 - (1 - 0.81**40) ** 256
        assert all(binomtest(row["violations"], row["trials"], exact).pvalue > FALSE_ALARM for row in rows[7:])
