"""How the importer refuses a node."""

from ftrain.errors import FtrainError


class Unsupported(FtrainError):
    """A refusal that stands whatever the nodes before it do."""
