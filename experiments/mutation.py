"""How many mechanically damaged bounds `falsify` breaks: `make mutation`, which writes figures/mutation.md."""

import runpy
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

import qbjax
from experiments.controls import STUDIES
from experiments.figures.common import markdown, save_table
from qbjax.study.spec.study_file import load_study

MUTANTS = runpy.run_path(str(STUDIES / "suspects" / "mutants.py"))
ORIGINAL = "as it stands"

PROOFS = """
## Why the true ones are true

- **Hoeffding**: his inequality on the n losses; or on the odd blocks and the even ones, joined by Cauchy-Schwarz, which
  gives M √(A/2μ).
- **Bernstein**: L̂ + √(2VA/m) + MA/m is never below `betting`, where V is the sample's variance. For a given mean and
  variance, mean ln(1 − γℓ) is least on two values, one of them M. There `betting` is `kl` on a range of at most M. And
  kl(p ‖ p + d) ≥ d − v ln(1 + d/v) with v = p(1 − p), which is at least b at d = √(2vb) + b. Also V ≤ M·L̂.
- **`drift`**: see its docstring.
"""
_HOEFFDING, _BERNSTEIN = "true: Hoeffding", "true: Bernstein"
JUDGEMENTS = {
    ("iid", "with half of A"): _HOEFFDING,
    ("slow", "with half of A"): _HOEFFDING,
    ("slow", "without `_LN2`"): _HOEFFDING,
    ("slow", "with 1 for 2 in `2 * log_term`"): _HOEFFDING,
    ("yu", "without `jnp.log(2)`"): _HOEFFDING,
    ("fast", "with 2 for 4 in `4 * scale`"): _BERNSTEIN,
    ("relative_chernoff", "with 1 for 2 in `2 * step`"): _BERNSTEIN,
    ("maurer_pontil", "without `jnp.log(2)`"): _BERNSTEIN,
    ("maurer_pontil", "with 6 for 3 in `3 * (size - 1)`"): _BERNSTEIN,
    ("audibert", "without `jnp.log(3)`"): _BERNSTEIN,
    ("audibert", "with 1.5 for 3 in `3 * terms.loss_max`"): _BERNSTEIN,
    ("bernstein_on_blocks", "with 6 for 3 in `3 * (size - 1)`"): _BERNSTEIN,
    ("drift", "without `math.log(len(_GRID))`"): "true: `drift`",
    ("gap", "without ln 8"): "false, by less than the 0.1% that is allowed for rounding",
}
"""What is known of the mutants that survive. Any other is neither proved nor refuted."""


def outcomes_of(name):
    """Return a row for the bound as it stands, and for each of its mutants, from a search with the default settings."""
    bounds = {ORIGINAL: MUTANTS["ORIGINALS"][name]} | MUTANTS["mutants_of"](name)
    study = STUDIES / "search" / f"{name}.toml"
    if study.exists():
        listed = [name, *({"kind": bound, "name": damage} for damage, bound in list(bounds.items())[1:])]
        found = qbjax.falsify(replace(load_study(study), bounds=listed), max_time="1h")
        searches = {ORIGINAL if family.name == name else family.name: [family] for family in found.families}
    else:
        searches = {damage: families_of(bound) for damage, bound in bounds.items()}
    return [row(name, damage, families) for damage, families in searches.items()]


def families_of(bound):
    """Most mutants fall to the first family. Its search is the same without the others, so it is tried alone first."""
    first = qbjax.falsify(bound, families=["two values"])
    return (first if first.counterexample else qbjax.falsify(bound)).families


def row(name, damage, families):
    broken = [family for family in families if family.counterexample]
    worst = max(families, key=lambda family: family.worst_ratio)
    return {
        "bound": name,
        "damage": damage,
        "broken in": ", ".join(family.name for family in broken),
        "complete": all(family.complete for family in families),
        "worst": worst.worst_ratio,
    }


def report(rows):
    """Return the page: the share that is broken, and each survivor."""
    through_a_study = {path.stem for path in (STUDIES / "search").glob("*.toml")}
    originals = [row for row in rows if row["damage"] == ORIGINAL]
    accused = sum(bool(row["broken in"]) for row in originals)
    unfinished = sum(not row["complete"] for row in rows)
    page = f"# Damaged bounds\n\nOf {len(originals)} true bounds, {accused} were called broken. "
    page += f"{unfinished} searches were cut short.\n"
    for title, is_study in (("On losses alone", False), ("Through a study", True)):
        mutants = [row for row in rows if row["damage"] != ORIGINAL and (row["bound"] in through_a_study) == is_study]
        survivors = [
            [row["bound"], row["damage"], f"{row['worst']:.3g}", JUDGEMENTS.get((row["bound"], row["damage"]), "open")]
            for row in mutants
            if not row["broken in"]
        ]
        page += f"\n## {title}\n\n{len(mutants) - len(survivors)} of {len(mutants)} are broken. These survive:\n\n"
        page += markdown(["bound", "damage", "worst rate/δ", "the truth"], survivors) + "\n"
    return page + PROOFS


if __name__ == "__main__":
    with ProcessPoolExecutor(2, get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = [row for rows in pool.map(outcomes_of, MUTANTS["ORIGINALS"]) for row in rows]
    save_table("mutation", report(rows), rows)
    print(report(rows))
