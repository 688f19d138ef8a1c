"""Runs the manual's examples. Some of them need OpenCL or a simulator."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import docs


@pytest.mark.parametrize("page", docs.PAGES, ids=lambda page: page.stem)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    variables = {"__name__": "__main__"}
    for example in docs.examples(page):
        if example.mark == "file":
            Path(example.detail).write_text(example.code)
        elif not example.mark and example.language == "sh":
            command = ["bash", "-euo", "pipefail", "-c", example.code]
            done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
            assert done.returncode == 0, f"{page.name}:{example.line}\n{done.stderr}"
        elif not example.mark and example.language == "python":
            exec(compile("\n" * (example.line - 1) + example.code, page, "exec"), variables)
