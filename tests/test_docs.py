"""The code in the README and the manual runs, and their links lead somewhere."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib

import pytest

import qbjax
from qbjax.study.spec.conditions import resolve_one
from tests.support import ENVIRONMENT, ROOT, cli

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def pages_with(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if page != TUTORIAL and blocks(page, language)], ids=lambda page: page.name
    )


@pytest.mark.slow
@pages_with("python")
def test_python(page, tmp_path):
    subprocess.run([sys.executable, "-c", "\n".join(blocks(page, "python"))], cwd=tmp_path, env=ENVIRONMENT, check=True)


@pytest.mark.slow
@pages_with("sh")
def test_commands(page, tmp_path):
    shutil.copytree(ROOT / "experiments/studies", tmp_path / "experiments/studies")
    for line in filter(None, "".join(blocks(page, "sh")).splitlines()):
        program, *words = shlex.split(line, comments=True)
        done = cli(*words, cwd=tmp_path)
        assert (program, done.returncode) == ("qbjax", 0), f"{line}\n{done.stderr}"


@pages_with("toml")
def test_study_files(page):
    for text in blocks(page, "toml"):
        assert any(bound.is_admissible for bound in resolve_one(qbjax.load_study(tomllib.loads(text)), 0).bounds)


@pytest.mark.slow
def test_a_wheel_runs_the_tutorial(tmp_path):
    site, folder = tmp_path / "site", tmp_path / "work"
    install = ["pip", "install", "--no-deps", "--no-index", "--no-build-isolation", "--target", site, ROOT]
    subprocess.run([sys.executable, "-m", *install], check=True)
    folder.mkdir()
    path = os.pathsep.join(map(str, [site / "bin", os.path.dirname(sys.executable)]))
    script, environment = ROOT / "experiments/tutorial.py", ENVIRONMENT | {"PYTHONPATH": str(site), "PATH": path}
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
