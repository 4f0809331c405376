"""The manual's pages, and the fenced blocks in them."""

from dataclasses import dataclass

from markdown_it import MarkdownIt

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*/README.md"))]


@dataclass
class Block:
    language: str
    text: str
    line: int  # of the opening fence

    @property
    def commands(self):
        lines = self.text.replace("\\\n", " ").splitlines()
        return [line for line in lines if line.strip() and not line.startswith("#")]


def name_of(page):
    """`cost_files` for docs/cost-files.md, and `support_assistant` for that example's README."""
    is_an_example = page.parent.parent == ROOT / "examples"
    return (page.parent.name if is_an_example else page.stem).lower().replace("-", "_")


def blocks_of(page):
    return [
        Block(token.info or ("sh" if token.content.startswith("spanledger ") else ""), token.content, token.map[0] + 1)
        for token in MarkdownIt().parse(page.read_text())
        if token.type == "fence"
    ]
