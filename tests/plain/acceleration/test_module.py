import copy
import io
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import ftrain
from ftrain import FtrainError

BATCH = 6


class Net(nn.Module):
    """The flattening puts the channels last, so the importer permutes the weight of `fc`."""

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.tensor([0.5, -0.5]).view(1, 2, 1, 1))
        self.conv, self.norm = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4)
        self.fc, self.unused = nn.Linear(16, 3), nn.Linear(1, 1)

    def forward(self, x):
        x = F.avg_pool2d(torch.tanh(self.norm(self.conv((x - self.mean) * 3))), 2)
        return F.log_softmax(self.fc(x.permute(0, 2, 3, 1).flatten(1)), dim=1)


def mlp(*ending):
    return nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 3), *ending)


def accelerated(module, *shape, **options):
    options = {"backend": "ref", "bits": 16, **options}
    return ftrain.accelerate(module, example=torch.randn(BATCH, *shape), **options)


def restoring(make, *shape):
    """A fixture of an accelerated module and a copy of the plain one, traced once for all tests."""
    made = []

    def fixture():
        if not made:
            torch.manual_seed(0)
            made.extend([net := accelerated(make(), *shape), copy.deepcopy(net.state_dict())])
        net, state = made
        net.load_state_dict(state)
        net.train().requires_grad_().zero_grad()
        torch.manual_seed(1)
        return net, copy.deepcopy(net.original)

    return pytest.fixture(fixture)


convolutional = restoring(Net, 2, 6, 6)
dense = restoring(mlp, 5)


def assert_near(found, wanted, tolerance=3e-3, floor=0):
    assert found.shape == wanted.shape and found.dtype == wanted.dtype
    assert (found - wanted).norm() <= tolerance * wanted.norm() + floor


def assert_same_gradients(net, plain, **tolerances):
    for (name, ours), theirs in zip(net.named_parameters(), plain.parameters(), strict=True):
        if theirs.grad is None:
            assert ours.grad is None, name
        elif name == "conv.bias" and plain.norm.training:  # the batch norm cancels it
            assert not ours.grad.any()
        else:
            assert_near(ours.grad, theirs.grad, **tolerances)


def assert_same_step(net, plain, x, scale=1.0):
    """Outputs, and the gradients of the input and the parameters, for a loss of no known kind."""
    found = []
    for module in (net, plain):
        module.zero_grad()
        given = x.clone().requires_grad_()
        outputs = module(given)
        weights = torch.linspace(-1, 2, outputs.numel()).view_as(outputs)
        (scale * (outputs * weights).sum()).backward()
        found.append((outputs.detach(), given.grad))
    for ours, theirs in zip(*found, strict=True):
        assert_near(ours, theirs)
    assert_same_gradients(net, plain)


def test_it_shares_the_modules_tensors_under_their_own_names(convolutional):
    net, _ = convolutional
    assert dict(net.named_parameters()) == dict(net.original.named_parameters())
    assert net.fc is net.original.fc
    Net().load_state_dict(net.state_dict())
    outer, other = nn.Sequential(net), nn.Sequential(Net())
    outer.load_state_dict(other.state_dict())
    torch.testing.assert_close(outer.state_dict(), other.state_dict())


def test_training_follows_pytorchs_through_short_and_long_batches(convolutional):
    net, plain = convolutional
    optimisers = [torch.optim.SGD(m.parameters(), 0.01, momentum=0.9) for m in (net, plain)]
    for samples in (BATCH, 2, 3 * BATCH, BATCH):
        assert_same_step(net, plain, torch.randn(samples, 2, 6, 6))
        for optimiser in optimisers:
            optimiser.step()
    torch.testing.assert_close(net.state_dict(), plain.state_dict(), atol=1e-3, rtol=1e-3)
    assert net.norm.num_batches_tracked == 4


def test_eval_uses_the_running_statistics_and_gives_gradients(convolutional):
    net, plain = convolutional
    for _ in range(2):
        with torch.no_grad():
            net.train()(3 + torch.randn(BATCH, 2, 6, 6))
        plain.load_state_dict(net.state_dict())
        assert_same_step(net.eval(), plain.eval(), torch.randn(BATCH, 2, 6, 6))
    assert not net.training and not net.original.training
    torch.testing.assert_close(net.state_dict(), plain.state_dict(), atol=0, rtol=0)


def test_a_samples_result_in_eval_depends_on_no_other(convolutional):
    net, plain = (module.eval() for module in convolutional)
    x = torch.randn(100, 2, 6, 6)
    x[1] *= 1e-3
    x[2] *= 30
    x[3, 0, 0, 0] = torch.nan
    with torch.no_grad():
        together = net(x)
        alone = torch.cat([net(sample) for sample in x[:8].split(1)])
        torch.testing.assert_close(together[:8], alone, atol=0, rtol=0, equal_nan=True)
        torch.testing.assert_close(together, plain(x), atol=3e-3, rtol=0, equal_nan=True)


def test_training_goes_on_after_a_batch_with_a_nan_as_pytorchs_does(convolutional):
    x = torch.randn(BATCH, 2, 6, 6)
    for module in convolutional:
        module(x)
        assert module(x * torch.nan).isnan().all()
    assert_same_step(*convolutional, x)


def test_frozen_parts_and_changed_buffers_are_seen(convolutional):
    net, plain = convolutional
    for module in (net, plain):
        module.norm.eval()
        module.conv.requires_grad_(False)
        module.mean += 1
    assert_same_step(net, plain, torch.randn(BATCH, 2, 6, 6))
    assert net.norm.num_batches_tracked == 0
    for module in (net, plain):
        module.conv.weight.data *= -1
        module.norm.running_var *= 2
    assert_same_step(net, plain, torch.randn(BATCH, 2, 6, 6))
    for module in (net, plain):
        module.mean -= 2
    assert_same_step(net, plain, torch.randn(BATCH, 2, 6, 6))


def test_two_forward_passes_before_one_backward(convolutional):
    net, plain = convolutional
    first, second = torch.randn(BATCH, 2, 6, 6), 5 * torch.randn(2 * BATCH, 2, 6, 6)
    for module in (net, plain):
        loss = (module(first)[:, 0] * module(second)[:BATCH, 1]).sum()
        loss.backward(retain_graph=True)
        loss.backward()
    assert_same_gradients(net, plain)


@pytest.mark.parametrize("size, scale", [(1, 65536), (1e-4, 1), (3, 1e-12), (1, 1)])
def test_the_ranges_of_input_and_loss_may_change(dense, size, scale):
    assert_same_step(*dense, size * torch.randn(BATCH, 5), scale)


def test_input_channels_of_very_different_sizes_keep_their_bits(dense):
    x, sizes = torch.randn(BATCH, 5), torch.tensor([4096, 1, 1, 1, 1])
    for _ in range(5):  # past the steps at which the offsets are due anyway
        assert_same_step(*dense, x)
    for factors in (sizes, 1 / sizes):
        for module in dense:
            next(module.parameters()).data /= factors
        assert_same_step(*dense, x := x * factors)


def test_between_a_stem_and_a_head_of_pytorchs(dense):
    stem, head, x = nn.Linear(2, 5), nn.Linear(3, 1), torch.randn(BATCH, 2)
    nets = [nn.Sequential(*copy.deepcopy([stem]), m, *copy.deepcopy([head])) for m in dense]
    for net in nets:
        net.insert(2, nn.ReLU(inplace=True))
        for part in x.split(4):  # accumulated
            net(part).square().sum().backward()
    assert_same_gradients(*nets)


def test_what_is_not_finite_stays_so_and_leaves_no_trace(dense):
    net, plain = dense
    x = torch.randn(BATCH, 5)
    (net(x).sum() * torch.inf).backward()
    assert not any(p.grad.isfinite().any() for p in net.parameters())
    assert net(torch.full_like(x, torch.nan)).isnan().all()
    assert net(x[:0]).shape == (0, 3)
    next(net.parameters()).data[0, 0] = torch.nan
    with pytest.raises(FtrainError, match=r"0\.weight has reached nan"):
        net(x)
    net.load_state_dict(plain.state_dict())
    assert_same_step(net, plain, x)


def test_a_changed_parameter_gives_the_forward_passs_gradient_or_an_error(dense):
    net, plain = dense
    x = torch.randn(BATCH, 5)
    plain(x).sum().backward()
    first, second = net(x).sum(), net(x).sum()
    net[2].weight.data *= 2
    first.backward()
    assert_same_gradients(net, plain)
    net(x)
    with pytest.raises(FtrainError, match="a parameter changed"):
        second.backward()


def test_a_second_derivative_and_a_wrong_input_are_refused(dense):
    net, _ = dense
    x = torch.randn(BATCH, 5, requires_grad=True)
    with pytest.raises(FtrainError, match="no second derivative"):
        torch.autograd.grad(net(x).sum(), x, create_graph=True)
    with pytest.raises(FtrainError, match=r"cannot take samples of \(4,\)"):
        net(x[:, :4])
    with pytest.raises(FtrainError, match="batch first"):
        net(x[0])


def test_copies_have_weights_of_their_own(dense):
    net, plain = dense
    torch.save(net, file := io.BytesIO())
    copies = copy.deepcopy(net), torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    nn.init.zeros_(next(net.parameters()))
    for other in copies:
        assert type(other) is type(net)
        torch.testing.assert_close(other.state_dict(), plain.state_dict())
    assert_same_step(copies[0], plain, torch.randn(BATCH, 5))


def test_dropout_follows_the_seed_and_the_mode():
    net, x = accelerated(mlp(nn.Dropout(0.5), nn.Sigmoid()), 5), torch.randn(50, 5)
    outputs = []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        outputs.append(net(x))
    assert torch.equal(outputs[0] == 0.5, outputs[1] == 0.5)
    assert 50 < ((outputs[0] == 0.5) != (outputs[2] == 0.5)).sum() < 100
    kept = outputs[0] != 0.5
    outputs[0].sum().backward()  # with its own mask, though others have run since
    slopes = (2 * kept * outputs[0] * (1 - outputs[0])).detach()
    assert_near(net[2].bias.grad, slopes.sum(0))
    assert_near(net.eval()(x), net.original(x))


def test_an_image_comes_out_in_the_modules_shape_at_any_size():
    plain = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Tanh(), nn.Conv2d(2, 3, 1)).double()
    net = accelerated(copy.deepcopy(plain), 1, 5, 5)
    for size in (5, 7):
        assert_same_step(net, plain, torch.randn(3, 1, size, 6, dtype=torch.float64))


def test_a_recurrent_network_gives_a_class_for_each_step():
    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn = nn.LSTM(2, 3, batch_first=True, bidirectional=True)
            self.twice = nn.Linear(6, 6)

        def forward(self, x):
            return self.twice(self.twice(self.rnn(x)[0]).tanh()).log_softmax(-1)

    plain = Tagger()
    assert_same_step(accelerated(copy.deepcopy(plain), 4, 2), plain, torch.randn(BATCH, 4, 2))


def test_lazy_layers_settings_and_plain_tensors_are_followed():
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc, self.temperature, self.shift = nn.LazyLinear(3), 2.0, torch.ones(3)

        def forward(self, x):
            return self.fc(x) / self.temperature + self.shift

    net, x = accelerated(Scaled(), 5), torch.randn(BATCH, 5)
    net.temperature = 0.5
    assert_same_step(net, copy.deepcopy(net.original), x)
    net.shift[0] = -4
    assert_near(net(x), 2 * net.fc(x) + torch.tensor([-4, 1, 1]))


def test_a_module_that_would_compute_something_else_is_refused():
    class Noisy(nn.Linear):
        def forward(self, x):
            return super().forward(x + torch.randn_like(x) if self.training else x)

    with pytest.raises(FtrainError, match="does more in train"):
        accelerated(Noisy(5, 2), 5)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"module": "lenet5"}, "a str is none"),
        ({"example": (torch.ones(2, 5), torch.ones(2))}, "without its labels"),
        ({"lr": 0.1}, "up to your own loop"),
        ({"bakend": "ref"}, "did you mean backend="),
        ({"bits": "float"}, "only on backend='ref'"),
    ],
)
def test_wrong_arguments_are_named(options, message):
    with pytest.raises(FtrainError, match=message):
        ftrain.accelerate(**{"module": mlp(), "example": torch.ones(2, 5), **options})


def test_the_name_needs_no_pytorch():
    script = "import sys, ftrain; ftrain.accelerate; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
