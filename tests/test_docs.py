"""The docs' code runs, and their links and lists are true."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import alphainvest as ai
from alphainvest.cli.app import app
from alphainvest.inputs import values

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@each_page
def test_the_pages_code_runs(page, cli, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.setattr("alphainvest.rules.registry._RULES", dict(ai.rules.registry._RULES))
    namespace = {"__name__": "docs"}
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.M | re.S):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        elif language == "sh":
            lines = [line for line in code.replace("\\\n", " ").splitlines() if line.strip()]
            if all(line.startswith("alphainvest") for line in lines):
                for line in lines:
                    result = cli(*shlex.split(line, comments=True)[1:])
                    assert result.returncode == 0, f"{line}\n{result.stderr}"


@each_page
def test_the_pages_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_the_reference_has_every_public_name_and_command():
    reference = (ROOT / "docs/reference.md").read_text()
    methods = [name for name in dir(ai.Stream) if not name.startswith("_")]
    names = [*ai.__all__, *methods, *app.commands]
    assert [name for name in names if not re.search(rf"[`.]{name}\b", reference)] == []


def test_the_stated_limits_are_the_real_ones():
    page = (ROOT / "docs/streams.md").read_text()
    limits = [value for name, value in vars(values).items() if name.startswith("MAX_")]
    assert [value for value in limits if f"{value:,}" not in page] == []
