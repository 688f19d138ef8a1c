from tests.helpers.faults import FAULTS, complaint


def test_hardware_that_rounds_ties_up_is_caught():
    """So the cache of simulators notices a change of the source, too."""
    assert "Arrays are not equal" in complaint(FAULTS["core-ties-up"])
