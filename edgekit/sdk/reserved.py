"""The words that each language keeps for itself, or that its usual imports take."""

import keyword
import re
import sys
from collections.abc import Iterable
from pathlib import Path

_NOT_CODE = re.compile(r'(?s:/\*.*?\*/|""".*?""")|//.*|# .*|"[^"\n]*"')


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


C = _words("""
    alignas alignof and and_eq asm assert auto bitand bitor bool break case catch char char8_t char16_t char32_t class
    co_await co_return co_yield compl complex concept const const_cast consteval constexpr constinit continue decltype
    default delete do double dynamic_cast else enum errno explicit export extern false float for friend goto i386 if
    imaginary inline int int8_t int16_t int32_t int64_t linux long mips mutable namespace new noexcept noreturn not
    not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires restrict return short
    signed size_t sizeof static static_assert static_cast stderr stdin stdout struct switch template this thread_local
    throw true try typedef typeid typename typeof uint8_t uint16_t uint32_t uint64_t union unix unsigned using virtual
    void volatile wchar_t while xor xor_eq
""")
KOTLIN = _words("""
    abstract as assert boolean break byte case catch char class const continue default do double else enum extends false
    final finally float for fun goto if implements import in instanceof int interface is long native new null object
    package private protected public return short static strictfp super switch synchronized this throw throws transient
    true try typealias typeof val var void volatile when while
""")  # and Java's, so that Java can call it
SWIFT = _words("""
    any as associatedtype async await borrowing break case catch class consuming continue default defer deinit do else
    enum extension fallthrough false fileprivate for func guard if import in init inout internal is let nil open
    operator precedencegroup private protocol public repeat rethrows return self some static struct subscript super
    switch throw throws true try type typealias var where while
""")
PYTHON = frozenset(keyword.kwlist)

# Modules, and the targets that CMake keeps: an SDK under such a name would hide one.
LIBRARIES = (KOTLIN | SWIFT | PYTHON | sys.stdlib_module_names) | _words("""
    ai_edge_litert all c clean core_ml coreml coremltools dl edgekit edgekit_core flatbuffers foundation help install m
    mnn ncnn numpy onnxruntime openvino pthread swift xc_test
""")


def type_names(sources: Iterable[Path]) -> frozenset[str]:
    """Those that the SDK's own code uses. A model's class of the same name would hide them."""
    code = (_NOT_CODE.sub("", file.read_text(encoding="utf-8")) for file in sources)
    return frozenset(name for text in code for name in re.findall(r"\b[A-Z][a-z]\w*", text))
