import pytest
from harness.checks import converted
from harness.random_graphs import RandomGraph

from edgekit.targets import TARGETS


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(metafunc.config.getoption("--graphs")))


@pytest.mark.parametrize("target", TARGETS)
def test_random_graph_is_right(seed, target):
    graph = RandomGraph(seed)
    io = "native" if seed % 3 == 0 else "original"
    assert converted(graph.net, graph.grow(), target, io=io).manifest.io == io
