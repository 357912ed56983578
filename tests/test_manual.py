"""The manual's links lead somewhere, and its commands are the program's."""

import re
import shlex

import pytest
import typer
from helpers import ROOT

from priorseg.cli.commands import app

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("projects/**/*.md")])
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda x: str(x.relative_to(ROOT)))


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in titles}


@each_page
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*\]\(docs/(.*)\) \|", (ROOT / "README.md").read_text(), re.M)
    assert sorted(listed) == sorted(x.name for x in ROOT.glob("docs/*.md"))


def test_every_command_is_shown_and_every_example_parses():
    commands, shown = typer.main.get_command(app).commands, set()
    text = "".join(re.findall(r"```sh\n(.*?)```", "".join(x.read_text() for x in PAGES), re.S))
    for line in re.findall(r"^priorseg (.*)", text, re.M):
        name, *words = shlex.split(line, comments=True)
        # Capitals stand for a value of the reader's own.
        commands[name].make_context(name, ["1" if x.isupper() else x for x in words])
        shown.add(name)
    assert shown == set(commands)
