from tests.helpers.faults import FAULTS, complaint


def test_a_kernel_that_rounds_ties_up_is_caught():
    assert "Arrays are not equal" in complaint(FAULTS["emu-ties-up"])
