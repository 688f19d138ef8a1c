"""What can be checked of the manual without running it."""

import ast
import pkgutil
import re

import pytest
import tomli

from ftrain.cli import build_parser
from ftrain.isa import registers
from tests.helpers import docs

each_page = pytest.mark.parametrize("page", docs.PAGES, ids=lambda page: page.stem)
FOLDERS = ("ftrain", "modules", "controllers", "datasets", "tests", "experiments", "scripts")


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


@each_page
def test_source_paths_exist_and_hold_what_they_are_said_to(page):
    text = page.read_text()
    paths = re.findall(rf"(?<![\w/.-])((?:{'|'.join(FOLDERS)})/[\w/.*-]*(?<!\.))", text)
    paths += [f"experiments/{name}.py" for name in re.findall(r"-m experiments\.(\w+)", text)]
    assert [path for path in paths if not any(docs.ROOT.glob(path))] == []
    for path in re.findall(r"`(\w+/[\w/]+\.(?:py|cl|j2|cpp))`", docs.prose(page)):
        assert (docs.ROOT / path).exists() or any(docs.ROOT.glob(f"ftrain/**/{path}")), path
    for name, path in re.findall(r"`([\w.]+)`\s+in\s+`(\S+\.py)`", text):
        if path in paths:
            words = re.findall(r"\w+", (docs.ROOT / path).read_text())
            assert set(name.split(".")) <= set(words), f"{name} is not in {path}"


@each_page
def test_dotted_names_exist(page):
    names = set(re.findall(r"(?<![\w/.-])ftrain(?:\.\w+)+", page.read_text()))
    # An overlay's files, and the keys of an export's metadata, look like names too.
    onnx = "".join((docs.ROOT / f"ftrain/onnx/{f}.py").read_text() for f in ("metadata", "writer"))
    others = ["bit", "hwh", *re.findall(r'"(?:ftrain\.)?(\w+)"', onnx)]
    for name in names - {f"ftrain.{other}" for other in others}:
        pkgutil.resolve_name(name)


def test_the_map_of_the_folders_has_the_layers_that_are_enforced():
    settings = tomli.loads((docs.ROOT / "pyproject.toml").read_text())
    layers = settings["tool"]["importlinter"]["contracts"][0]["layers"]
    section = docs.prose(docs.ROOT / "docs/extending.md").split("\n## ")[1]
    rows = re.findall(r"^\| (`.*?`) \|", section, re.MULTILINE)
    assert [re.findall(r"\w+", row) for row in rows] == [re.findall(r"\w+", x) for x in layers[1:]]


def test_the_registers_table_is_the_hardwares():
    assert registers.markdown_table() in (docs.ROOT / "docs/hardware.md").read_text()


def test_the_readme_lists_every_page():
    readme, *pages = docs.PAGES
    assert [page.name for page in pages if f"(docs/{page.name})" not in docs.prose(readme)] == []
