"""The tests' own layout, as docs/extending.md describes it."""

import re
from pathlib import Path

TESTS = Path(__file__).parents[1]


def test_tests_import_neither_the_experiments_nor_one_another():
    forbidden = re.compile(r"^ *(from|import) (experiments|tests\.(?!helpers))", re.MULTILINE)
    assert [path for path in TESTS.rglob("*.py") if forbidden.search(path.read_text())] == []


def test_each_groups_folders_are_named_after_packages():
    packages = {path.name for path in (TESTS.parent / "ftrain").iterdir()}
    assert {path.parent.name for path in TESTS.glob("*/*/test_*.py")} <= packages
