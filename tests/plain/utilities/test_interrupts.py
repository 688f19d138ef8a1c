import signal

import pytest

from ftrain.utilities import interrupts


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_held_signal_arrives_after_the_block_and_its_echo_does_not(number):
    before, steps = signal.getsignal(number), []
    with interrupts.caught():
        with pytest.raises(KeyboardInterrupt), interrupts.held():
            with interrupts.held():
                signal.raise_signal(number)
            steps.append("finished")
        signal.raise_signal(number)
    assert steps == ["finished"]
    assert signal.getsignal(number) is before
