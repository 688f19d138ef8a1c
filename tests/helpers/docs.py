"""The manual's pages and their examples. docs/extending.md says how to mark one."""

import re
import shlex
import textwrap
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

_BLOCK = re.compile(
    r"^(?: *<!-- (?P<mark>not run|file): (?P<detail>[^\n]+?) -->\n+)?"
    r" *(?P<fence>`{3,})(?P<language>\w*)\n(?P<code>.*?)^ *(?P=fence)$",
    re.MULTILINE | re.DOTALL,
)
_COMMAND = re.compile(
    r"^(?:\w+=\S* |mpiexec .*? )*(?:scripts/|python -m )?ftrain (.*)", re.MULTILINE
)


class Example(NamedTuple):
    line: int
    language: str
    code: str
    mark: str | None
    detail: str | None


def examples(page):
    text = page.read_text()
    return [
        Example(
            text.count("\n", 0, block.start("code")) + 1,
            block["language"],
            textwrap.dedent(block["code"]),
            block["mark"],
            block["detail"],
        )
        for block in _BLOCK.finditer(text)
    ]


def prose(page):
    return _BLOCK.sub("", page.read_text())


def ftrain_commands(shell_code):
    """The arguments of each line that starts ftrain, up to any pipe or redirection."""
    for arguments in _COMMAND.findall(shell_code.replace("\\\n", "")):
        yield shlex.split(re.split(r" (?:[|&;]|\d?>)", arguments)[0], comments=True)
