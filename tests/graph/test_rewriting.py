"""A pass runs until it settles, and one that cannot is an error."""

import pytest
from harness.checks import normalised, ops
from harness.net import Net

from edgekit.graph.builder import rewrites
from edgekit.graph.rewriting import UnsettledError, rewrite
from edgekit.graph.rules.layout import through_operands
from edgekit.graph.rules.simplify import SIMPLIFY


@rewrites("Add")
def swap_operands(b, node):
    return b.plain("Add", node.inputs[::-1], {})


def test_a_pass_that_never_settles_names_itself_and_its_rules():
    net = Net()
    graph = normalised(net, net.Add(net.input(2), net.input(2)))
    with pytest.raises(UnsettledError, match=r"pass `shuffle` does not settle.*`swap_operands` on `.*` \(Add\)"):
        rewrite(graph, (*SIMPLIFY, swap_operands), "shuffle")


def test_a_transpose_that_another_reader_keeps_is_not_passed_back_and_forth():
    net = Net()
    x = net.Transpose(net.input(2, 3, 4), perm=[0, 2, 1])
    graph = normalised(net, net.Sub(x, net.ReduceMax(x, [2])))
    assert ops(rewrite(graph, (*SIMPLIFY, through_operands))) == ["Transpose", "ReduceMax", "Sub"]


def test_transposes_that_move_nothing_are_not_passed_back_and_forth():
    net = Net()
    graph = normalised(net, net.Sub(net.Transpose(net.input(1, 4), perm=[1, 0]), net.input(4, 1)))
    assert ops(rewrite(graph, (*SIMPLIFY, through_operands))) == ["Transpose", "Sub"]
