"""A sweep reaches a bound's arguments, and its keys can move together."""

import html
import re
import tomllib

import numpy as np
import pandas as pd
import pytest

import qbjax
from qbjax.falsification.region import Region
from qbjax.falsification.region_search import _fixed_at
from qbjax.plots import sweep_figure
from qbjax.plots.panels import panels_of
from qbjax.report.page import page
from qbjax.study.results.axes import curves_along
from qbjax.study.spec.conditions import resolve_one
from qbjax.study.spec.study_file import as_toml, stated_values, sweep_points
from qbjax.study.spec.sweep import combinations
from tests.support import cli

PLUGIN = "def wide(losses, terms, width, scale=1.0):\n    return losses.mean() + scale * width\n"
STUDY = """
n = 200
trials = 8
bounds = ["iid", { kind = "my.py:wide", name = "mine", width = 0.25 }]
[sweep]
"""
JOINT = {"n, system.theta": [[100, 0.2], [200, 0.4], [400, 0.6]]}


def wide(losses, terms, width, scale=1.0):
    return losses.mean() + scale * width


def points(bounds=None, **sweep):
    return sweep_points(qbjax.Study(n=50, bounds=bounds, sweep=sweep))


def test_keys_move_together_and_multiply_with_the_others():
    study = qbjax.Study(sweep={" n ,system.theta": np.array([[100, 0.5], [200, 0.9]]), "seed": range(2)})
    found = [(list(label), point.n, point.system["theta"], point.seed) for label, point in sweep_points(study)]
    keys = ["n", "system.theta", "seed"]
    assert found == [(keys, 100, 0.5, 0), (keys, 100, 0.5, 1), (keys, 200, 0.9, 0), (keys, 200, 0.9, 1)]


def test_a_study_with_every_form_of_key_is_written_back_as_it_was_read():
    sweep = 'bounds.mine.width = [1, 2]\nbounds."my.py:wide".scale = [3]\n"n,system.coefficients" = [[9, [0.5, 0.1]]]'
    study = qbjax.load_study(tomllib.loads(STUDY + sweep))
    assert qbjax.load_study(tomllib.loads(as_toml(stated_values(study)))) == study
    _, last = sweep_points(study)[1]
    assert last.bounds == ["iid", {"kind": "my.py:wide", "name": "mine", "width": 2, "scale": 3}]
    assert (last.n, last.system["coefficients"]) == (9, [0.5, 0.1])


@pytest.mark.parametrize(
    ("entry", "key", "name"),
    [
        (wide, "wide", "wide"),
        (qbjax.bounds.Bound(wide), "wide", "wide"),
        ({"kind": "a/my.py:wide", "width": 9}, "a/my.py:wide", "a/my.py:wide"),
        ({"kind": "my.py:wide", "width": 9, "scale": 0.5}, "my.py:wide", "my.py:wide(scale=0.5)"),
        ({"kind": wide, "width": 9, "scale": 0.5}, "wide(scale=0.5, width=9)", "wide(scale=0.5)"),
        ({"kind": wide, "name": "v1.2: ours"}, "v1.2: ours", "v1.2: ours"),
    ],
)
def test_a_swept_bound_has_one_name_in_every_condition(entry, key, name):
    found = points(["kl", entry], **{f"bounds.{key}.width, delta": [[1, 0.1], [2, 0.2]]})
    assert [(p.bounds[1]["name"], p.bounds[1]["width"], p.delta) for _, p in found] == [(name, 1, 0.1), (name, 2, 0.2)]


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({"n": [9], "delta, n": [[0.1, 9]]}, "n is swept twice"),
        ({"n, n": [[9, 9]]}, "n is swept twice"),
        ({"loss.clip": [1], "loss": {"clip": [2]}}, "loss.clip is swept twice"),
        ({"n, delta": [[9, 0.1], [10]]}, r"has the row \[10\]; give a list of rows"),
        ({"n, delta": [9, 0.1]}, "has the row 9"),
        ({"n, delta": [[9, 0.1, 3]]}, "each of its 2 keys"),
        ({"n, delta": []}, "must be a list"),
        ({"n": range(10**30)}, "must be a list of 1 to 10,000"),
        ({"n, sytem.theta": [[9, 0.1]]}, "did you mean 'system'"),
        ({"n,": [9]}, "cannot sweep ''"),
        ({"n, trials": [[9, 9]]}, "cannot sweep 'trials'"),
        ({"bounds": [["kl"]]}, "list them all in bounds"),
        ({"bounds.mine": [1]}, "one of its own arguments"),
        ({"bounds.mine.name": ["a"]}, "one of its own arguments"),
        ({"bounds.mien.width": [1]}, "no listed bound is named 'mien'; did you mean 'mine'"),
        ({"bounds.wide.width": [1]}, "2 bounds are of the kind 'wide'; .*wide\\(width=2\\)"),
        ({"bounds.mine.widht": [1]}, "no argument 'widht' of its own; did you mean 'width'"),
        ({"bounds.kl.delta": [0.1]}, "it is a key of the study"),
    ],
)
def test_mistakes_name_the_key_and_the_remedy(sweep, message):
    bounds = ["kl", {"kind": wide, "name": "mine", "width": 1}, {"kind": wide, "width": 2}]
    with pytest.raises(qbjax.InputError, match=message):
        resolve_one(qbjax.Study(n=1000, bounds=bounds, sweep=sweep), 0)


def test_one_argument_is_not_swept_under_two_names():
    with pytest.raises(qbjax.InputError, match="swept twice, under two names"):
        points([{"kind": wide, "name": "mine"}], **{"bounds.mine.width": [1], "bounds.wide.width": [2]})


def test_a_key_that_moves_with_others_counts_as_swept():
    study = {"sweep": {"n, seed, delta": [[100, 1, 0.1]]}}
    with pytest.raises(qbjax.InputError, match="the study sweeps seed"):
        qbjax.run(study, seed=3)
    with pytest.raises(qbjax.InputError, match="keep one"):
        Region.of(qbjax.load_study(study | {"search": {"delta": [0.01, 0.1]}}))
    with pytest.raises(qbjax.InputError, match="cannot steer a simulator that is a function"):
        qbjax.tail({"sweep": {"n, system": [[100, "ar1"], [100, lambda rng, n: None]]}})
    sweep = {"n, quantizer.kind": [[100, np.float16], [200, "fixed"]]}
    study = qbjax.Study(quantizer={"bits": 4, "range": 1}, bounds=["iid"], sweep=sweep)
    assert [resolve_one(study, number).total_bits for number in (0, 1)] == [16, 4]


def test_the_point_that_falsify_reports_runs_as_a_study_of_its_own():
    sweep = {"n, quantizer.kind": [[100, "float16"], [200, "float32"]], "bounds.wide.width": [1, 2]}
    study = qbjax.Study(bounds=[wide], sweep=sweep)
    fixed = _fixed_at(study, combinations(study.sweep)[3])
    entry = {"kind": wide, "width": 2, "name": "wide"}
    assert [(point.n, point.bounds) for _, point in sweep_points(fixed)] == [(100, [entry]), (200, [entry])]


@pytest.mark.parametrize(
    ("sweep", "curves"),
    [
        (JOINT | {"delta": [0.1, 0.2]}, [[0, 2, 4], [1, 3, 5]]),
        ({"n, seed": [[100, 1], [200, 2]]}, [[0, 1]]),
        ({"n, delta, model": [[8, 0.1, "a"], [9, 0.2, "a"], [8, 0.3, "b"], [9, 0.4, "b"]]}, [[0, 1], [2, 3]]),
    ],
)
def test_keys_that_move_with_an_axis_make_one_curve(sweep, curves):
    manifest = {"study": {"sweep": sweep}, "conditions": [{"values": values} for values in combinations(sweep)]}
    assert [numbers for _, numbers in curves_along(manifest, ["n"])] == curves


@pytest.fixture
def run(tmp_path):
    (tmp_path / "my.py").write_text(PLUGIN)

    def run_with(sweep, out="out", text=STUDY):
        (tmp_path / "study.toml").write_text(text + sweep)
        return qbjax.run(tmp_path / "study.toml", out=out and tmp_path / out, batch=8)

    return run_with


@pytest.mark.slow
def test_a_store_grows_into_a_sweep_of_a_bounds_argument(run, tmp_path, computed):
    def widths(result):
        trials = result.trials()
        assert np.allclose(trials["mine.upper"] - trials["mine.empirical"], trials["bounds.mine.width"], atol=1e-6)
        return result.summary().query("bound == 'mine'")["bounds.mine.width"].tolist()

    def conditions_run():
        """Trial 0 is left out, since a store repeats it to see whether a plug-in has changed."""
        return sum(trial != 0 for *_, trial in computed) / 7

    run("")
    assert widths(run("bounds.mine.width = [1.0, 0.25]")) == [1, 0.25] and conditions_run() == 2
    assert widths(run("bounds.mine.width = [0.25, 1]")) == [0.25, 1] and widths(run("bounds.mine.width = [1]")) == [1]
    assert len(run("", text=re.sub(r", \{.*\}", "", STUDY)).rows()) == 1 and conditions_run() == 2
    with pytest.raises(qbjax.InputError, match=r"differs in bounds\. To extend it, keep all"):
        run("bounds.mine.width = [0.25, 2]")
    joint = '"bounds.mine.width, system.theta" = [[0.25, 0.9], [1, 0.5], [0.25, 0.5]]'
    assert widths(run(joint)) == [0.25, 1, 0.25] and conditions_run() == 3
    stored = qbjax.load_result(tmp_path / "out")
    pd.testing.assert_frame_equal(stored.trials(), run(joint, out=None).trials(), rtol=1e-6)
    replayed = qbjax.replay(tmp_path / "study.toml", 3, condition=1, plain=True).bounds
    assert replayed.upper[1] - replayed.empirical[1] == pytest.approx(1)
    assert "bounds.mine.width = 1, system.theta = 0.5" in repr(stored)


@pytest.mark.slow
def test_keys_that_move_together_in_figures_the_report_and_records(run, tmp_path):
    rows = [[200, 0.2, 1], [400, 0.6, 2]]
    result = run(f'"n, system.theta, seed" = {rows}', text='trials = 8\nbounds = ["iid"]\n[sweep]\n')
    assert result.summary()[["n", "system.theta", "seed"]].to_numpy().tolist() == rows
    (panel,) = panels_of(result, ["n"])
    assert len(panel.rows["iid"]) == 2 and panel.title == "system.theta, seed moving with n"
    assert [ax.get_xlabel() for ax in sweep_figure(result).axes] == ["", "n"]
    with pytest.raises(qbjax.InputError, match="move together"):
        sweep_figure(result, ["n", "system.theta"])

    text = page(result, tmp_path)
    study, command = map(html.unescape, re.findall("<pre>(.*?)</pre>", text, re.DOTALL))
    assert tomllib.loads(study)["sweep"] == {"n, system.theta, seed": rows} and "--seed" not in command
    assert "<td>iid.upper − iid.empirical</td><td>n</td><td>200</td><td>400</td><td>2</td><td>-0.5</td>" in text

    alone = qbjax.simulate({"n": 400, "seed": 2, "system": {"theta": 0.6}})
    pd.testing.assert_frame_equal(qbjax.simulate(tmp_path / "out", condition=1), alone)
    short = cli("simulate", tmp_path / "study.toml", "--condition=1", "--n=200").stdout.splitlines()[1:]
    assert np.allclose(np.loadtxt(short, delimiter=","), alone[:200], atol=1e-5)
