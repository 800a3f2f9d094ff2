"""Parsing the project's Markdown pages."""

import re
import shlex

from markdown_it import MarkdownIt

from tests.support.files import ROOT

PAGES = sorted(
    path.relative_to(ROOT).as_posix()
    for pattern in ("README.md", "CHANGELOG.md", "docs/**/*.md", "models/*.md", "examples/*.md")
    for path in ROOT.glob(pattern)
)


def parse_page(page):
    return MarkdownIt("commonmark").enable("table").parse((ROOT / page).read_text(encoding="utf-8"))


def list_code_blocks(page, *languages):
    """Return the language and the content of each fenced block in one of `languages`."""
    return [
        (token.info, token.content) for token in parse_page(page) if token.type == "fence" and token.info in languages
    ]


def list_cli_commands(script):
    """Return the arguments of each line of a shell script that calls wsoldeploy."""
    lines = (shlex.split(line, comments=True) for line in script.splitlines())
    return [words[1:] for words in lines if words[:1] == ["wsoldeploy"]]


def list_link_targets(page):
    children = (child for token in parse_page(page) for child in token.children or ())
    return [child.attrs.get("href") or child.attrs["src"] for child in children if child.type in ("link_open", "image")]


def list_anchors(page):
    """Return the anchors that GitHub generates for the headings."""
    tokens = parse_page(page)
    headings = (tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open")
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]
