import pytest

from ftrain.cost.resources import estimate_resources
from ftrain.isa.design import Design
from tests.helpers.costs import LUT_ERROR, yosys_counts


@pytest.mark.long
def test_the_resource_model_is_near_yosys():
    """No price was fitted to this width, array or buffers."""
    design = Design(8, 4, 4, 64, 8, 256, 4096, 512, sum_bits=28, gradient_bits=40)
    counted, modelled = yosys_counts(design, "ecp5-85f"), estimate_resources(design, "ecp5")
    assert (modelled["dsp"], modelled["bram"]) == (counted["dsp"], counted["bram"])
    assert modelled["lut"] == pytest.approx(counted["lut"], LUT_ERROR)
