import os
import subprocess
import sys

import pytest

from tests.helpers.networks import assert_same_run, random_graph, train_briefly

GRAPH = random_graph(4, kinds=["max", "table", "residual"])


@pytest.mark.parametrize("devices", [2, 3])
@pytest.mark.parametrize("parallel", ["data", "pipeline"])
def test_several_emulated_devices_train_the_bits_of_ref(devices, parallel):
    run = train_briefly(GRAPH, devices=devices, parallel=parallel)
    assert_same_run(run, train_briefly(GRAPH, backend="ref"))


def test_each_emulator_takes_an_opencl_device_of_its_own():
    script = """
from ftrain.backends.emu.runtime import open_device
from ftrain.parallel.opencl import opencl_devices
chosen, _ = open_device()
found = chosen.platform.get_devices()
assert len(found) == 2 and opencl_devices(chosen, range(1, 4)) == [found[1], *found]
"""
    environment = {**os.environ, "POCL_DEVICES": "pthread pthread"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
