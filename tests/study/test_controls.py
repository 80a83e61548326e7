import numpy as np
import pytest
from scipy.stats import binom, binomtest

import qbjax
from experiments.controls import CONTROLS, FAULTS, STUDIES, agrees_with_exact
from tests.support import FALSE_ALARM

VERDICTS = ({"violated"}, {"holds"}, {"holds", "inconclusive"}, {"violated"}, {"violated"}, {"holds"})


@pytest.mark.parametrize(
    ("path", "verdicts"), list(zip(CONTROLS, VERDICTS, strict=True)), ids=[path.stem for path in CONTROLS]
)
def test_controls_follow_their_exact_law(path, verdicts):
    """Each raises a false alarm once in 10⁵; the third's verdict once in 10³."""
    (row,) = qbjax.run(path).rows()
    assert agrees_with_exact(row, CONTROLS[path]), row
    assert row["verdict"] in verdicts
    assert (row["tightness"] > 1) == (row["rate"] > row["delta"])


@pytest.mark.parametrize("path", FAULTS, ids=lambda path: path.stem)
def test_tight_bounds_hold_and_every_dropped_term_is_convicted(path):
    rows = qbjax.run(path).rows()
    assert [row["verdict"] == "violated" for row in rows] == ["without" in row["bound"] for row in rows]
    if path == STUDIES / "faults/coins.toml":
        heads, rates = np.arange(200)[:, None], 0.5 ** np.arange(1, 8)
        budget = (8 * np.log(2) + np.log(8 / 0.002)) / 200
        upper = ((1 - np.exp(heads / 200 * np.log1p(-rates) - budget)) / rates).min(1)
        upper[0] = 1 - np.exp(-budget)
        exact = 1 - (1 - binom.pmf(heads[upper < 0.073], 200, 0.073).sum()) ** 256
        assert binomtest(rows[6]["violations"], rows[6]["trials"], exact).pvalue > FALSE_ALARM
