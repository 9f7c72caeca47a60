"""Settings that the tests and the doctests share."""

import os

import numpy as np
import pytest

import modalcore as mc

os.environ.setdefault("MPLBACKEND", "Agg")


@pytest.fixture(autouse=True)
def prepare_doctest(request):
    """Run each doctest in a temporary directory, with `np` and `mc` defined."""
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("doctest_namespace").update(np=np, mc=mc)
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
