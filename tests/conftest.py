import os
import sys

import pytest

from edgekit import isolation

os.environ.update(isolation.ENVIRONMENT)  # before any test imports a vendor's package


def pytest_addoption(parser):
    parser.addoption("--graphs", type=int, default=12, help="how many random graphs go through each target")
    parser.addoption("--oldest-runtimes", metavar="DIR", help="where .ci/oldest-runtimes.txt is installed")
    parser.addoption("--node-stride", type=int, default=20, help="run every n-th of ONNX's node tests; 1 for all")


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
