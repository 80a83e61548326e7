"""The first cases of `make verdicts`, a property test on simulators whose stationary risk is known exactly."""

import pytest

from tests.verdicts.judging import RIGHT, WRONG, run_case


@pytest.mark.long
@pytest.mark.parametrize("number", range(6))
def test_the_verdict_is_right_or_withheld_with_its_cause(number):
    case = run_case(number)
    assert case.outcome != WRONG
    if case.outcome != RIGHT:
        assert case.kind != "fast chain"
        assert any("inconclusive" in note or "too close to call" in note for note in case.notes)
