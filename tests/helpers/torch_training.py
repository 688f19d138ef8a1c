"""A run's recipe carried out in PyTorch: the same first weights, minibatches and rates."""

from collections import defaultdict

import numpy as np
import torch

from ftrain.controllers.data import shuffled_batches
from ftrain.quant.optimisers import head_parameters
from ftrain.training import start
from ftrain.training.schedules import learning_rate
from tests.helpers.torch_twin import Twin


class TorchTraining:
    """Channels-last, with the data already in float32: PyTorch's best setting on a CPU."""

    def __init__(self, model: object, data: object, **options: object) -> None:
        run, self.dataset = start.new_run(model, data, options, None)
        self.recipe, self.steps_per_epoch = run.recipe, run.steps_per_epoch
        self.preprocess = run.model.preprocess
        self.twin = Twin(run.model.graph, run.weights).to(memory_format=torch.channels_last)
        self.x, self.y = self._inputs(self.dataset.train.x), torch.tensor(self.dataset.train.y)
        recipe, groups = self.recipe, self._groups(head_parameters(run.model.graph))
        if recipe.optimizer == "sgd":
            self.optimiser = torch.optim.SGD(groups, momentum=recipe.momentum, fused=True)
        else:
            adam = torch.optim.Adam if recipe.optimizer == "adam" else torch.optim.AdamW
            self.optimiser = adam(groups, betas=(recipe.momentum, 0.999), fused=True)
        self.losses: list[float] = []
        self._batches: list[np.ndarray] = []

    def step(self) -> int:
        """Train on the next minibatch, and return its size."""
        recipe, step = self.recipe, len(self.losses)
        epoch, position = divmod(step, self.steps_per_epoch)
        if position == 0:
            self._batches = shuffled_batches(len(self.x), recipe.batch_size, recipe.seed, epoch)
        samples = torch.from_numpy(self._batches[position])
        rate = learning_rate(recipe, step, recipe.epochs * self.steps_per_epoch)
        for group in self.optimiser.param_groups:
            group["lr"] = rate * group["share"]
        self.optimiser.zero_grad()
        loss = self.twin.loss(self._minibatch(samples), self.y[samples])
        loss.backward()
        if recipe.clip:
            torch.nn.utils.clip_grad_norm_(self.twin.parameters(), recipe.clip)
        self.optimiser.step()
        self.losses.append(loss.item())
        return len(samples)

    def finish(self) -> float:
        """Train to the end, and return the test accuracy."""
        while len(self.losses) < self.recipe.epochs * self.steps_per_epoch:
            self.step()
        self.twin.eval()
        with torch.no_grad():
            parts = self._inputs(self.dataset.test.x).permute(0, 3, 1, 2).split(256)
            outputs = torch.cat([self.twin(part) for part in parts])
        predicted = outputs.argmax(1) if outputs.shape[1] > 1 else outputs[:, 0] > 0
        return float((predicted.numpy() == self.dataset.test.y).mean())

    def _groups(self, head: list[str]) -> list[dict]:
        """The parameters, by their share of the rate and their decay."""
        recipe, groups = self.recipe, defaultdict(list)
        for name, parameter in self.twin.named.items():
            share = recipe.head_lr / recipe.lr if recipe.head_lr and name in head else 1
            decays = recipe.weight_decay_on == "all" or parameter.ndim > 1
            groups[share, recipe.weight_decay * decays].append(parameter)
        return [
            {"params": parameters, "share": share, "weight_decay": decay}
            for (share, decay), parameters in groups.items()
        ]

    def _inputs(self, x: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(self.preprocess.apply(x)).permute(0, 2, 3, 1).contiguous()

    def _minibatch(self, samples: torch.Tensor) -> torch.Tensor:
        return self.x.index_select(0, samples).permute(0, 3, 1, 2)
