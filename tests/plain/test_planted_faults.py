"""The tests can fail. Each group plants a fault; experiments/planted_faults.py plants them all."""

import pytest

from tests.helpers.faults import FAULTS, ROOT, complaint


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_each_fault_still_has_its_one_place(fault):
    assert (ROOT / fault.path).read_text().count(fault.right) == 1
    assert (ROOT / fault.tests[0]).exists()


def test_a_biased_running_variance_is_caught_and_a_harmless_edit_is_not():
    fault = FAULTS["norm-biased-variance"]
    assert "Not equal to tolerance" in complaint(fault)
    assert not complaint(fault._replace(wrong="(-1 + batch.size)"))
