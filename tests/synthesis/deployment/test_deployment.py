from ftrain import synthesis
from ftrain.deployment import deploy
from tests.helpers import dense


def test_yosys_finds_as_many_dsps_as_the_core_has_multipliers(tmp_path):
    core = deploy(dense.chain(4, 1, weights=[[0.5, 0, 0.333, -0.6]]), tmp_path, multipliers=9)
    report = synthesis.build(
        core.project, "ecp5-25f", tmp_path / "built", route=False, progress=False
    )
    assert report.resources["dsp"] == core.multipliers == 2
