"""The code in the README and the manual runs, and their links lead somewhere."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib

import pytest

import qbjax
from qbjax.study.spec.conditions import resolve_one
from tests.shortcuts import UNOPTIMISED
from tests.support import ENVIRONMENT, ROOT, cli

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def pages_with(language, text=""):
    pages = [page for page in PAGES if page != TUTORIAL and any(text in block for block in blocks(page, language))]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.mark.slow
@pages_with("python")
def test_python(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (script := tmp_path / "page.py").write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    runpy.run_path(str(script), run_name="__main__")


def run_commands(page, folder, *flags_of_coverage):
    shutil.copytree(ROOT / "experiments/studies", folder / "experiments/studies")
    for line in filter(None, "".join(blocks(page, "sh")).splitlines()):
        program, command, *words = shlex.split(line, comments=True)
        done = cli(command, *words, *(flags_of_coverage if command == "coverage" else ()), cwd=folder)
        assert (program, done.returncode) == ("qbjax", 0), f"{line}\n{done.stderr}"


@pytest.mark.slow
@pages_with("sh")
def test_commands_with_few_trials(page, tmp_path):
    run_commands(page, tmp_path, "--trials=20")


@pytest.mark.long
@pages_with("sh", "qbjax coverage")
def test_commands_with_all_their_trials(page, tmp_path):
    run_commands(page, tmp_path)


@pages_with("toml")
def test_study_files(page):
    for text in blocks(page, "toml"):
        assert any(bound.is_admissible for bound in resolve_one(qbjax.load_study(tomllib.loads(text)), 0).bounds)


@pytest.fixture
def installed(tmp_path):
    """An empty folder, and the variables under which `qbjax` is a wheel of this checkout."""
    site, folder = tmp_path / "site", tmp_path / "work"
    install = ["pip", "install", "--no-deps", "--no-index", "--no-build-isolation", "--target", site, ROOT]
    subprocess.run([sys.executable, "-m", *install], check=True)
    folder.mkdir()
    path = os.pathsep.join(map(str, [site / "bin", os.path.dirname(sys.executable)]))
    return folder, {"PYTHONPATH": str(site), "PATH": path}


@pytest.mark.slow
def test_a_wheel_runs_the_tutorials_first_study(installed):
    folder, variables = installed
    for text in blocks(TUTORIAL, "python") + blocks(TUTORIAL, "toml"):
        (folder / text.split()[1]).write_text(text, encoding="utf-8")  # each begins with "# its name"
    command = blocks(TUTORIAL, "console")[0].splitlines()[0].removeprefix("$ ")
    printed = subprocess.check_output(shlex.split(command), cwd=folder, env=UNOPTIMISED | variables, encoding="utf-8")
    assert "idea.py:bernstein" in printed and "holds" in printed


@pytest.mark.long
def test_a_wheel_runs_the_tutorial(installed):
    folder, variables = installed
    script, environment = ROOT / "experiments/tutorial.py", ENVIRONMENT | variables
    assert len(subprocess.check_output([sys.executable, script, folder], env=environment).splitlines()) == 8
    assert all((folder / name).read_bytes().startswith(b"%PDF") for name in ("results/sweep.pdf", "wide.pdf"))


def headings(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, heading in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists() and (not heading or heading in headings(target)), (file, heading)


def test_the_citation_is_of_this_version():
    assert f"\nversion: {qbjax.__version__}\n" in (ROOT / "CITATION.cff").read_text(encoding="utf-8")
