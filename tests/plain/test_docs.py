"""What can be checked of the manual without running it."""

import ast
import re

import pytest

from ftrain.cli import build_parser
from ftrain.isa import registers
from tests.helpers import docs

each_page = pytest.mark.parametrize("page", docs.PAGES, ids=lambda page: page.stem)


@each_page
def test_examples_parse_even_if_they_are_not_run(page):
    parser = build_parser()
    for example in docs.examples(page):
        if example.language == "python":
            ast.parse(example.code)
        elif example.language == "sh":
            for arguments in docs.ftrain_commands(example.code):
                if "--help" not in arguments:
                    assert parser.parse_args(arguments).command


@each_page
def test_links_lead_somewhere(page):
    for file, heading in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", docs.prose(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        if heading:
            titles = re.findall(r"^#+ (.*)", docs.prose(target).lower(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles]


def test_the_registers_table_is_the_hardwares():
    assert registers.markdown_table() in (docs.ROOT / "docs/hardware.md").read_text()


def test_the_readme_lists_every_page():
    readme, *pages = docs.PAGES
    assert [page.name for page in pages if f"(docs/{page.name})" not in docs.prose(readme)] == []
