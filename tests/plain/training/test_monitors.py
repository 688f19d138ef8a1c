import nbformat

from tests.helpers.notebooks import execute, pictures

CELL = """
import IPython.display, ftrain
from ftrain.training import monitors

monitors._DRAW_SECONDS, monitors._DRAW_SHARE, updates = 0, float("inf"), []
IPython.display.DisplayHandle.update = lambda _, figure: updates.append(figure)
run = ftrain.train("mlp", steps=2, backend="ref", evaluate=False, progress=PROGRESS)
assert [len(figure.axes[0].lines[0].get_xdata()) for figure in updates] == [2, 2] * PROGRESS
"""


def test_a_notebook_gets_one_curve_that_is_drawn_again_as_it_grows(tmp_path):
    cells = [nbformat.v4.new_code_cell(f"PROGRESS = {shown}{CELL}") for shown in (True, False)]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "curve.ipynb")
    assert pictures(execute(tmp_path / "curve.ipynb")) == 1
