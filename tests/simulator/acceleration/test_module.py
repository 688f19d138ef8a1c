import torch
from torch import nn

import ftrain


def two_steps(**hardware):
    """Every output, gradient and buffer, and then the outputs of eval()."""
    torch.manual_seed(0)
    module = nn.Sequential(
        *(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Dropout(0.25), nn.Linear(16, 3), nn.LogSoftmax(1)),
    )
    x, labels = torch.randn(8, 1, 6, 6), torch.arange(8) % 3
    net, found = ftrain.accelerate(module, example=x, **hardware), []
    optimiser = torch.optim.Adadelta(net.parameters())
    for samples in (8, 5):
        optimiser.zero_grad()
        given = x[:samples].clone().requires_grad_()
        outputs = net(given)
        nn.functional.nll_loss(outputs, labels[:samples]).backward()
        found += [outputs, given.grad, *(parameter.grad for parameter in net.parameters())]
        optimiser.step()
    return [*found, *net.buffers(), net.eval()(x)]


def test_the_core_gives_the_emulators_gradients():
    emulated = two_steps(backend="emu")
    assert emulated[1].any() and emulated[2].any()
    simulated = two_steps(backend="rtl", multipliers=16, lanes=8)
    torch.testing.assert_close(simulated, emulated, atol=0, rtol=0)
