from functools import partial

import pytest

from ftrain.compiler.image import Image


@pytest.fixture
def eager(monkeypatch):
    """At the tests' sizes, chains and pairs may gain nothing, and would not be taken."""
    monkeypatch.setattr("ftrain.backends.core.backend.Image", partial(Image, eager=True))
