"""Executes the notebooks, and reads what they were saved with."""

import tempfile
import textwrap
from pathlib import Path
from typing import Any

import nbformat
from nbclient import NotebookClient
from traitlets.config import Config

FOLDER = Path(__file__).parents[2] / "experiments"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))


def read(path: Path) -> nbformat.NotebookNode:
    return nbformat.read(path, as_version=4)


def execute(path: Path, checks: str = "", **parameters: Any) -> nbformat.NotebookNode:
    """`parameters` replace values that the cell tagged "parameters" sets. `checks` run last."""
    notebook = read(path)
    for cell in notebook.cells:
        if "parameters" in cell.metadata.get("tags", ()):
            cell.source += "".join(f"\n{name} = {value!r}" for name, value in parameters.items())
    if checks:
        notebook.cells.append(nbformat.v4.new_code_cell(textwrap.dedent(checks)))
    options = {"record_timing": False, "coalesce_streams": True}
    with tempfile.TemporaryDirectory() as sockets:
        config = Config(KernelManager={"transport": "ipc", "ip": f"{sockets}/kernel"})
        client = NotebookClient(notebook, config=config, **options)
        return client.execute(cwd=FOLDER)


def pictures(notebook: nbformat.NotebookNode) -> int:
    return sum("image/png" in output.get("data", ()) for output in _outputs(notebook))


def printed(notebook: nbformat.NotebookNode) -> str:
    """All of its outputs, as plain text."""
    return "\n".join(out.get("text") or out.data["text/plain"] for out in _outputs(notebook))


def _outputs(notebook: nbformat.NotebookNode) -> list[nbformat.NotebookNode]:
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]
