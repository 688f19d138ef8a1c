"""Choosing the samples to train, validate and test on, so that a test never holds a known one."""

import dataclasses
import itertools
import logging
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ftrain.datasets import lazy
from ftrain.datasets.dataset import Dataset, Split, held_out, strata_of
from ftrain.errors import FtrainError
from ftrain.models.model import Model
from ftrain.models.seen import Seen, are_distinctive, fingerprints, twins, values_of
from ftrain.options import Recipe
from ftrain.utilities import seeds

log = logging.getLogger(__name__)


class Role(IntEnum):
    """What a sample serves as. Roles are listed for a data set's parts, in this order."""

    TRAINING = 0
    VALIDATION = 1
    TEST = 2
    UNUSED = 3


class Test(NamedTuple):
    split: Split
    left_out: int  # samples that the model has seen, and that are not in `split`
    seen: int  # and those that are


def assign(dataset: Dataset, model: Model, recipe: Recipe) -> tuple[np.ndarray, int]:
    """Each sample's role in a new run, and how many of the data's own test samples are repeats.

    The model remembers its training and validation samples from here on.
    """
    roles, prints = _own_roles(dataset), _fingerprints(dataset, model)
    labels = np.concatenate([strata_of(part.y) for part in _parts(dataset)])
    seen = model.seen or Seen()
    known, trained = seen.among(prints), seen.among(prints, validated=False)
    distinctive = seen.distinctive or are_distinctive(dataset.train.x, prints[: len(dataset.train)])
    draw = _Draw(labels, prints if distinctive else None, recipe.seed)

    if dataset.own_split:
        roles[_known_tests(roles, prints, known)] = Role.UNUSED
    else:
        pool = roles != Role.VALIDATION
        test = draw.like(roles == Role.TEST, pool & ~known)
        roles[pool] = np.where(test[pool], Role.TEST, Role.TRAINING)
    if known.any():
        _report_known(int(known.sum()), int((roles == Role.TEST).sum()))
    if recipe.validation:
        roles[roles == Role.VALIDATION] = Role.UNUSED
        roles[_validation(roles, trained, draw, recipe, dataset.own_split)] = Role.VALIDATION
    elif ((roles == Role.VALIDATION) & ~trained).any():
        roles[(roles == Role.VALIDATION) & trained] = Role.UNUSED

    new = [(roles == Role.TRAINING) & ~trained, (roles == Role.VALIDATION) & ~known]
    model.seen = seen.extended(prints[new[0]], prints[new[1]], distinctive)
    return roles, _repeats(model.seen, prints[roles == Role.TEST])


def roles_in_format_1(dataset: Dataset, recipe: Recipe) -> np.ndarray:
    """The roles in a run whose file lists none: they followed from the seed."""
    roles = _own_roles(dataset)
    roles[roles == Role.VALIDATION] = Role.UNUSED
    if recipe.validation:
        held = held_out(dataset.train.y, recipe.validation, recipe.seed, "validation")
        roles[: len(held)][held] = Role.VALIDATION
    return roles


def remember(dataset: Dataset, model: Model, roles: np.ndarray | None = None) -> int:
    """Record what a model was trained on, and count the test samples that repeat any of that.

    Without `roles`, it is all but the data's own test set.
    """
    if roles is None:
        roles = _own_roles(dataset)
        roles[(roles != Role.TEST) | (not dataset.own_split)] = Role.TRAINING
    prints = _fingerprints(dataset, model)
    distinctive = are_distinctive(dataset.train.x, prints[: len(dataset.train)])
    trained, validated = prints[roles == Role.TRAINING], prints[roles == Role.VALIDATION]
    model.seen = Seen().extended(trained, validated, distinctive)
    return _repeats(model.seen, prints[roles == Role.TEST])


def divided(dataset: Dataset, roles: np.ndarray) -> Dataset:
    """The data with each sample in the part that its role names."""
    if roles.shape != (sum(map(len, _parts(dataset))),):
        raise FtrainError("the data has other validation samples than the run was started on")
    train, validation, test = (_taken(dataset, roles == role) for role in list(Role)[:3])
    return dataclasses.replace(dataset, train=train, validation=validation or None, test=test)


def test_samples(dataset: Dataset, model: Model) -> Test:
    """The data's test set, or else all of it, less what the model has seen unless that is all."""
    roles = _own_roles(dataset)
    offered = (roles == Role.TEST) | (not dataset.own_split)
    if not model.seen:
        return Test(_taken(dataset, offered), 0, 0)
    if dataset.own_split and model.seen.distinctive and model.preprocess:
        # The usual case needs no pass over the training samples.
        if not model.seen.among(
            fingerprints(dataset.test, dataset.classes, model.preprocess)
        ).any():
            return Test(dataset.test, 0, 0)
    prints = _fingerprints(dataset, model)
    known = model.seen.among(prints)
    if dataset.own_split:
        known = _known_tests(roles, prints, known)
    unseen = offered & ~known
    if not unseen.any():
        return Test(_taken(dataset, offered), 0, int(offered.sum()))
    return Test(_taken(dataset, unseen), int(known.sum()), _repeats(model.seen, prints[unseen]))


@dataclasses.dataclass(frozen=True)
class _Draw:
    labels: np.ndarray  # as `strata_of` gives them
    prints: np.ndarray | None  # given where equal samples are copies, which must stay together
    seed: int

    def like(self, wanted: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """As many allowed samples of each class as `wanted` has, and those themselves first."""
        count, strata = len(wanted), self.labels
        shuffled = seeds.generator(self.seed, "unseen").permutation(count)
        order = np.lexsort((shuffled, ~wanted, strata))
        order = order[allowed[order]]
        place = np.arange(len(order)) - np.searchsorted(strata[order], strata[order])
        quota = np.bincount(strata[wanted], minlength=strata.max() + 1)
        chosen = np.zeros(count, bool)
        chosen[order] = place < quota[strata[order]]
        if self.prints is None:
            return chosen
        _, first, copy_of = np.unique(
            values_of(self.prints)[shuffled], return_index=True, return_inverse=True
        )
        chosen[shuffled] = chosen[shuffled][first][copy_of]
        return chosen & allowed


def _validation(
    roles: np.ndarray, trained: np.ndarray, draw: _Draw, recipe: Recipe, own_split: bool
) -> np.ndarray:
    def share_of(role: Role, share: float) -> np.ndarray:
        mask = roles == role
        mask[mask.copy()] = held_out(draw.labels[mask], share, recipe.seed, "validation")
        return mask

    wanted = share_of(Role.TRAINING, recipe.validation)
    if not wanted.any():
        raise FtrainError(f"--validation {recipe.validation} holds out no sample of so few")
    chosen = draw.like(wanted, (roles == Role.TRAINING) & ~trained)
    if not (chosen.any() or own_split):
        chosen = draw.like(share_of(Role.TEST, 0.5), roles == Role.TEST)
    if chosen.any():
        return chosen
    log.warning("The model was trained on the validation samples before, so they flatter it.")
    return wanted


def _report_known(known: int, tests: int) -> None:
    if tests:
        log.info("The model has seen %s of these samples; it is tested on others.", f"{known:,}")
    else:
        log.warning("The model has seen every sample that could test it, so there is no test.")


def _known_tests(roles: np.ndarray, prints: np.ndarray, known: np.ndarray) -> np.ndarray:
    """A test set of the data's own keeps the samples that its training set also has."""
    test = roles == Role.TEST
    return test & known & ~twins(prints, prints[~test])


def _repeats(seen: Seen, prints: np.ndarray) -> int:
    return int(seen.among(prints).sum()) if seen.distinctive else 0


def _parts(dataset: Dataset) -> list[Split]:
    return [dataset.train, dataset.validation or dataset.train.take(slice(0)), dataset.test]


def _own_roles(dataset: Dataset) -> np.ndarray:
    return np.repeat(np.arange(3, dtype=np.uint8), [len(part) for part in _parts(dataset)])


def _fingerprints(dataset: Dataset, model: Model) -> np.ndarray:
    assert model.preprocess
    found = {
        part: fingerprints(
            getattr(dataset, part), dataset.classes, model.preprocess, (x for _, x in own)
        )
        for part, own in itertools.groupby(dataset.scan(), lambda piece: piece[0])
    }
    if dataset.validation:
        found["validation"] = fingerprints(dataset.validation, dataset.classes, model.preprocess)
    return np.concatenate(
        [found[part] for part in ("train", "validation", "test") if part in found]
    )


def _taken(dataset: Dataset, mask: np.ndarray) -> Split:
    """A part that is taken whole is not copied."""
    parts = _parts(dataset)
    masks = np.split(mask, np.cumsum([len(part) for part in parts[:-1]]))
    taken = [p if m.all() else p.take(m) for p, m in zip(parts, masks, strict=True) if m.any()]
    if len(taken) < 2:
        return taken[0] if taken else dataset.test.take(slice(0))
    return Split(lazy.concatenate([s.x for s in taken]), np.concatenate([s.y for s in taken]))
