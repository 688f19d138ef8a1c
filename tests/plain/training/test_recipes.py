import numpy as np
import pytest
import torch

import ftrain
from ftrain.datasets.dataset import Split
from ftrain.ir import ops
from ftrain.ir.graph import Graph
from ftrain.models import pretrained
from ftrain.options import Recipe
from ftrain.quant.optimisers import head_parameters
from ftrain.training import recipes

IMAGES = Split(np.zeros((12_800, 1, 1, 1), np.uint8), np.zeros(12_800, int))


def completed(model="vgg", **options):
    return recipes.completed(Recipe(**options), ftrain.load_model(model), len(IMAGES), None)


@pytest.mark.parametrize("optimizer", [None, "sgd", "adam", "adamw"])
def test_a_given_rate_gets_nothing_added(optimizer):
    recipe = completed(lr=0.3, optimizer=optimizer, batch_size=4)
    assert (recipe.optimizer, recipe.lr, recipe.head_lr) == (optimizer or "sgd", 0.3, None)
    assert (recipe.warmup, recipe.clip, recipe.weight_decay) == (0, 0, 0)


def test_given_options_replace_the_defaults():
    assert completed(momentum=0.5).optimizer == "sgd"
    assert completed(optimizer="sgd").clip > 0 == completed(optimizer="sgd", clip=0).clip
    assert completed().warmup > 0 == completed(warmup=0).warmup
    assert completed().weight_decay_on == "weights"
    assert completed(weight_decay=0.1).weight_decay_on == "all"


def test_the_rate_follows_the_batch_and_the_network():
    rates = [completed(batch_size=size).lr for size in (1, 4, 64, 1024)]
    assert rates == sorted(set(rates))
    assert completed("resnet8").lr > 2 * completed("resnet8", batch_norm="frozen").lr


@pytest.mark.parametrize("batch_size", [1, 1024])
def test_the_default_learns_at_any_batch(digits, batch_size):
    options = {"batch_size": batch_size, "epochs": min(batch_size, 30), "progress": False}
    assert ftrain.train("mlp", digits, backend="ref", **options).test_accuracy == 1


def small_network():
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(1, 16, 3), torch.nn.BatchNorm2d(16), torch.nn.ReLU()
    return torch.nn.Sequential(
        *layers, torch.nn.Flatten(), torch.nn.Linear(576, 32), torch.nn.Linear(32, 4)
    )


@pytest.mark.parametrize(
    "initialise",
    [
        torch.nn.init.kaiming_normal_,
        torch.nn.init.xavier_uniform_,
        torch.nn.init.orthogonal_,
        torch.nn.init.trunc_normal_,
        torch.nn.init.uniform_,
        torch.nn.init.zeros_,
        torch.nn.init.ones_,
    ],
)
def test_an_initialised_module_is_not_trained(initialise):
    module = small_network()
    for weight in module.parameters():
        if weight.ndim > 1:
            initialise(weight)
    module(torch.rand(4, 1, 8, 8))  # which moves the running statistics
    assert not pretrained.is_trained(ftrain.load_model(module, (1, 8, 8)))


def test_a_trained_module_gets_a_lower_rate_but_for_a_new_head(digits):
    def recipe(**options):
        return ftrain.train(module, digits, steps=1, backend="ref", **options).recipe

    module = small_network()
    untrained, optimiser = recipe(), torch.optim.Adam(module.parameters(), 0.003)
    x, y = torch.tensor(digits["x_train"][:, None] / 255).float(), torch.tensor(digits["y_train"])
    for _ in range(20):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(module(x), y).backward()
        optimiser.step()
    tuning = recipe(classes=4)
    assert tuning.lr < untrained.lr / 2 < untrained.lr < tuning.head_lr


def test_a_deep_plain_network_starts_with_a_signal():
    model = ftrain.load_model("vgg")
    model.initialise(0)
    assert model.weights["conv3_1.weight"].var() == pytest.approx(2 / (64 * 9), rel=0.05)
    assert abs(model.weights["fc2.weight"]).max() <= 1 / 16


@pytest.mark.parametrize("stop", [5, 6, 7])
def test_batch_norm_freezes_part_way_and_resumes_to_the_same_bits(digits_file, tmp_path, stop):
    out, quiet = tmp_path / "run.h5", {"backend": "ref", "progress": False}
    options = {"batch_size": 2, "batch_norm_steps": 6, **quiet}
    early = ftrain.train(small_network(), digits_file, out=out, steps=stop, **options).weights
    whole = ftrain.train(small_network(), digits_file, steps=10, **options).weights
    np.testing.assert_equal(ftrain.train(resume=out, steps=10, **quiet).weights, whole)
    assert np.array_equal(early["1.running_mean"], whole["1.running_mean"]) == (stop >= 6)
    assert completed("resnet8", batch_size=1).batch_norm_steps
    assert not completed("resnet8").batch_norm_steps


def test_a_deep_residual_network_starts_with_small_branches():
    model = ftrain.load_model("resnet20")
    model.initialise(0)
    roles = ("bn1.weight", "bn2.weight", "skip_bn.weight", "bn2.running_var", "bn2.bias")
    found = [model.weights[f"block4.{role}"][0] for role in roles]
    assert found == pytest.approx([1, 0.2, 1, 1, 0])


def test_a_recurrent_network_is_clipped_and_its_state_counts_in_the_fan_in():
    graph = Graph((28, 1, 10))
    graph.add("cell", ops.Recurrent("lstm", 72))
    recipe = completed(graph)
    assert (recipe.clip, recipe.lr, completed(graph, lr=0.1).clip) == (1, 0.06 / 10, 0)
    assert head_parameters(graph) == list(graph.parameters)


def test_a_few_class_maps_count_as_a_large_minibatch():
    graph = Graph((3, 16, 16))
    graph.add("conv", ops.Conv(2, ops.Window((1, 1))))
    model = ftrain.Model("map", graph, classes=("road", "sky"))
    assert completed(model, batch_size=4).lr == 2 * 0.03


def test_pruning_raises_the_rate_of_a_recurrent_network_alone():
    assert completed("lstm", prune=0.75).lr == pytest.approx(4 * completed("lstm").lr, rel=0.05)
    assert completed("vgg", prune=0.75).lr == completed("vgg").lr


def test_single_samples_set_the_statistics_only_briefly():
    assert completed("ds-cnn", batch_size=1).batch_norm_steps == 50
    assert completed("ds-cnn", batch_size=2, epochs=1).batch_norm_steps == 0.3 * len(IMAGES) / 2


def test_a_short_run_fine_tunes_faster_but_never_beyond_a_new_networks_rate():
    model = ftrain.load_model("resnet8")
    model.initialise(0)
    model.bits = 12
    short, usual, long = (
        recipes.completed(Recipe(epochs=epochs), model, 640, None).lr for epochs in (4, 60, 600)
    )
    assert usual == long and 2 * usual < short <= completed("resnet8").lr
