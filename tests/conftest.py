import os
import sys

import pytest

from edgekit import isolation

os.environ.update(isolation.ENVIRONMENT)  # before any test imports a vendor's package


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="run every node case and more random graphs, as CI does")


@pytest.fixture(autouse=True)
def _quick_children(request, monkeypatch):
    """Fork children that have the runtimes loaded already, except where a test is about the real start-up."""
    if sys.platform == "linux" and not request.node.get_closest_marker("real_children"):
        from harness.forking import fork_child

        monkeypatch.setattr(isolation, "_spawn", fork_child)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """Each test works in an empty folder, away from the checkout's settings."""
    monkeypatch.chdir(tmp_path)
