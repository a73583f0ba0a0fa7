"""Turns users' names into identifiers that are valid, unique in their scope, and not reserved in the language."""

import keyword
import re
import sys
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path

Style = Callable[[list[str]], str]

_MAX_LENGTH = 40
_WORD = re.compile(r"[A-Z]+(?![a-z])[0-9]*|[A-Z]?[a-z0-9]+")
_NOT_CODE = re.compile(r'(?s:/\*.*?\*/|""".*?""")|//.*|# .*|"[^"\n]*"')


def _split(text: str) -> frozenset[str]:
    return frozenset(text.split())


C = _split("""
    alignas alignof and and_eq asm assert auto bitand bitor bool break case catch char char8_t char16_t char32_t class
    co_await co_return co_yield compl complex concept const const_cast consteval constexpr constinit continue decltype
    default delete do double dynamic_cast else enum errno explicit export extern false float for friend goto i386 if
    imaginary inline int int8_t int16_t int32_t int64_t linux long mips mutable namespace new noexcept noreturn not
    not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires restrict return short
    signed size_t sizeof static static_assert static_cast stderr stdin stdout struct switch template this thread_local
    throw true try typedef typeid typename typeof uint8_t uint16_t uint32_t uint64_t union unix unsigned using virtual
    void volatile wchar_t while xor xor_eq
""")
KOTLIN = _split("""
    abstract as assert boolean break byte case catch char class const continue default do double else enum extends false
    final finally float for fun goto if implements import in instanceof int interface is long native new null object
    package private protected public return short static strictfp super switch synchronized this throw throws transient
    true try typealias typeof val var void volatile when while
""")  # and Java's, so that Java can call it
SWIFT = _split("""
    any as associatedtype async await borrowing break case catch class consuming continue default defer deinit do else
    enum extension fallthrough false fileprivate for func guard if import in init inout internal is let nil open
    operator precedencegroup private protocol public repeat rethrows return self some static struct subscript super
    switch throw throws true try type typealias var where while
""")
PYTHON = frozenset(keyword.kwlist)

# Modules, and CMake's own targets. An SDK with such a name would shadow one.
LIBRARIES = (KOTLIN | SWIFT | PYTHON | sys.stdlib_module_names) | _split("""
    ai_edge_litert all c clean core_ml coreml coremltools dl edgekit edgekit_core flatbuffers foundation help install m
    mnn ncnn numpy onnxruntime openvino pthread swift xc_test
""")


def split_words(text: str, fallback: str) -> list[str]:
    """`fallback` stands in for a name with no Latin letter, and before one that begins with a digit."""
    plain = "".join(letter for letter in unicodedata.normalize("NFKD", text) if not unicodedata.combining(letter))
    found = " ".join(_WORD.findall(plain)).lower()[:_MAX_LENGTH].split()
    return found if found and found[0][0].isalpha() else [fallback, *found]


def snake(parts: list[str]) -> str:
    return "_".join(parts)


def upper_snake(parts: list[str]) -> str:
    return snake(parts).upper()


def pascal(parts: list[str]) -> str:
    return "".join(part.capitalize() for part in parts)


def camel(parts: list[str]) -> str:
    return parts[0] + pascal(parts[1:])


class Scope:
    """Names that differ only in case count as one, since some become files."""

    def __init__(self, style: Style, reserved: Iterable[str] = ()) -> None:
        self._style = style
        self._reserved = {name.casefold() for name in reserved}
        self._taken: set[str] = set()

    def claim(self, text: str, fallback: str) -> str:
        parts = split_words(text, fallback)
        if self._style(parts).casefold() in self._reserved:
            parts.append(fallback)
        name, number = self._style(parts), 1
        while name.casefold() in self._taken or name.casefold() in self._reserved:
            number += 1
            name = self._style([*parts, str(number)])
        self._taken.add(name.casefold())
        return name


def find_type_names(sources: Iterable[Path]) -> frozenset[str]:
    """The types that the SDK's own code uses. A model's class with the same name would shadow one."""
    code = (_NOT_CODE.sub("", file.read_text(encoding="utf-8")) for file in sources)
    return frozenset(name for text in code for name in re.findall(r"\b[A-Z][a-z]\w*", text))
