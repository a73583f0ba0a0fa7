"""Syntax checks for the files that only Xcode or Android Studio could build."""

import tree_sitter_kotlin
import tree_sitter_swift
from tree_sitter import Language, Parser


def _faults(node):
    if node.is_error or node.is_missing:
        yield f"line {node.start_point.row + 1}: {node.text[:80]}"
    for child in node.children:
        yield from _faults(child)


def assert_parses(file):
    grammar = tree_sitter_swift if file.suffix == ".swift" else tree_sitter_kotlin
    root = Parser(Language(grammar.language())).parse(file.read_bytes()).root_node
    assert not root.has_error, (file.name, list(_faults(root)))
