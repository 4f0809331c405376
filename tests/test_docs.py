"""The manual's links lead somewhere, and its commands and options exist."""

import re
import shlex

import pytest
import typer

from spanledger.cli.main import app
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_commands(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"

    for block in re.findall(
        r"^```(?:sh)?\n(.*?)^```$", re.sub(r"```(?!sh\n)\w+\n.*?```", "", text, flags=re.S), re.M | re.S
    ):
        for line in re.findall(r"^spanledger (.*)", block.replace("\\\n", " "), re.MULTILINE):
            command, words = typer.main.get_command(app), shlex.split(line, comments=True)
            while hasattr(command, "get_command") and words and not words[0].startswith("-"):
                command = command.get_command(None, words.pop(0))
                assert command is not None, line
            known = {name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)}
            assert {word.partition("=")[0] for word in words if word.startswith("--")} <= known, line


def test_the_readme_lists_every_page():
    assert {page.name for page in PAGES[1:]} <= set(re.findall(r"docs/([\w-]+\.md)", PAGES[0].read_text()))
