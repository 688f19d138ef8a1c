"""Giving a model that was trained on standardised targets its quantity's own unit back."""

import dataclasses

import numpy as np

from ftrain.models.finetuning import head_and_tail, outputs_first
from ftrain.models.model import Model


def in_own_unit(model: Model) -> Model:
    """The model with the target's scale folded into its last layer.

    An autoencoder stays as it is: it gives back its prepared input.
    """
    scale = model.target_scale
    if not scale or model.reconstructs:
        return model
    head = head_and_tail(model.graph)[0].name
    weights = dict(model.weights)
    name = f"{head}.weight"
    weight = outputs_first(model.graph, name, weights[name])
    mean, std = (np.reshape(values, (len(weight), -1))[:, 0] for values in (scale.mean, scale.std))
    weights[name] = outputs_first(model.graph, name, (weight.T * std).T).astype(
        np.float32, order="C"
    )
    if f"{head}.bias" in weights:
        weights[f"{head}.bias"] = (weights[f"{head}.bias"] * std + mean).astype(np.float32)
    return dataclasses.replace(model, weights=weights, target_scale=None, ranges={}, offsets={})
