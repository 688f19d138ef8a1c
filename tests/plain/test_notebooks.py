"""What the notebooks say, against the outputs that they were saved with."""

import re

import pytest

import ftrain
from tests.helpers.notebooks import NOTEBOOKS, printed, read

WORD_WIDTH, FCNN, DESIGN_SPACE = NOTEBOOKS[1:4]


def numbers(text):
    return [float(n.replace(",", "")) for n in re.findall(r"\d+(?:,\d{3})*(?:\.\d+)?", text)]


def row(path, label):
    """The numbers after a label. pandas may print a wide table in several parts."""
    return numbers(" ".join(re.findall(rf"^{label}(.*)", printed(read(path)), re.MULTILINE)))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_percentages_of_the_conclusion_are_in_the_outputs(path):
    notebook = read(path)
    heading, _, conclusion = notebook.cells[-1].source.partition("\n")
    assert heading == "## What this shows" and conclusion.strip()
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
    shown = {round(n * scale, 1) for n in numbers(printed(notebook)) for scale in (1, 100)}
    assert set(map(float, re.findall(r"(\d+\.\d)%", conclusion))) <= shown


def test_no_width_loses_half_a_point_and_width_costs_luts_but_no_dsp_blocks():
    accuracy, _, luts, _, _, dsps = zip(
        *(row(WORD_WIDTH, f"{bits} bits") for bits in range(8, 17, 2)), strict=True
    )
    assert accuracy == pytest.approx([row(WORD_WIDTH, "float32")[0]] * 5, abs=0.5)
    assert list(luts) == sorted(set(luts)) and set(dsps) == {128}


def test_the_core_takes_a_third_of_fcnns_time_and_pytorch_less_still():
    fcnn, core, pytorch = row(FCNN, "both +all")
    assert core / fcnn == pytest.approx(1 / 3, abs=0.04) and pytorch < core
    assert "PyTorch has 2 threads" in printed(read(FCNN))


def test_reconfiguration_swamps_the_computing_at_the_time_that_is_stated():
    compute, _, reconfiguration, *_ = row(FCNN, "per-module, 1 card")
    assert reconfiguration > 200 * compute
    assumed = ftrain.load_target("stratix-v").reconfiguration_seconds
    assert f"{assumed} s for each bitstream" in " ".join(cell.source for cell in read(FCNN).cells)


def test_the_design_space_was_saved_with_the_planners_figures():
    lanes, columns, _, core, with_link = row(DESIGN_SPACE, "ecp5-85f")
    facts = ftrain.plan("lenet5").facts
    assert (lanes, columns) == (facts["design"]["lanes"], facts["design"]["columns"])
    planned = facts["core_images_per_second"], facts["images_per_second"]
    assert (core, with_link) == pytest.approx(planned, rel=0.05)
    assert 0.9 * core < with_link < core
