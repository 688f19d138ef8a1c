"""A trained network as hardware: a fixed, pipelined core, or the forward-only core and a driver."""

from ftrain.deployment.core import Core
from ftrain.deployment.forward_core import ForwardCore
from ftrain.deployment.generation import deploy

__all__ = ["Core", "ForwardCore", "deploy"]
