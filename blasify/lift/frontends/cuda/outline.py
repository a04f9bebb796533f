"""Cuts a source into its top-level declarations, so that host code can be left out.

This reads tokens and not clang's tree, because clang drops or alters what it cannot parse.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from blasify.lift.frontends.cuda.text import DIRECTIVE, TOKEN, blanked

_KEYWORDS = """__attribute__ __launch_bounds__ __align__ __declspec __cluster_dims__ __maxnreg__
    alignas decltype noexcept template const void struct class union enum final throw int float
    double char bool long short unsigned"""
_NOT_NAMES = frozenset(_KEYWORDS.split())
_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}
Macros = dict[str, list[str]]


def macros_of(text: str) -> Macros:
    """The tokens after each macro's name."""
    found: Macros = {}
    for directive in DIRECTIVE.finditer(text):
        if directive[1] == "define" and (tokens := TOKEN.findall(directive[2])):
            found.setdefault(tokens[0], []).extend(tokens[1:])
    return found


def reached(tokens: Iterable[str], macros: Macros) -> set[str]:
    """`tokens`, and all that their macros may give."""
    found, pending = set(), list(tokens)
    while pending:
        if (token := pending.pop()) not in found:
            found.add(token)
            pending += macros.get(token, ())
    return found


@dataclass(eq=False)
class Declaration:
    span: tuple[int, int]
    tokens: list[str]
    scope: tuple[str, ...]  # the named namespaces around it
    macros: Macros

    @cached_property
    def words(self) -> set[str]:
        return reached(self.tokens, self.macros)

    @cached_property
    def outer(self) -> list[str]:
        return _outer(self.tokens)

    @cached_property
    def is_generated(self) -> bool:
        """Whether a macro may make declarations here that cannot be seen."""
        bodies = (self.macros[word] for word in self.outer if word in self.macros)
        given = reached((token for body in bodies for token in body), self.macros)
        hides = {"{", ";", "##", "=", "typedef", "template", "namespace"} & given
        return bool(hides) or any(name in self.macros for name in self._declared)

    @cached_property
    def _declared(self) -> set[str]:
        names, is_value = set(), False
        for token, after in zip(self.outer, [*self.outer[1:], ";"], strict=True):
            is_value = token == "=" or (is_value and token != ",")
            if not is_value and after in ("(", "=", ";", ",", "[", "{", ":", "__attribute__"):
                names.add(token)
        return {name for name in names - _NOT_NAMES if name.isidentifier()}

    @cached_property
    def names(self) -> set[str]:
        """What it may declare."""
        if "< < <" in " ".join(self.tokens).partition("{")[0]:  # a launch, pasted on its own
            return set()
        if self.is_generated or "enum" in self.outer:
            return {word for word in self.words - _NOT_NAMES if word.isidentifier()}
        head = " ".join(self.tokens).partition("{")[0]
        hidden = re.findall(r"\( [*&] (?:const )?(\w+) [)\[]", head)
        if "operator" in self.outer or self.is_function:
            hidden += [a for a, b in pairwise(self.outer) if b == "::"][-1:]
        return self._declared | (set(hidden) - {"std", "torch", "at"})

    @property
    def is_function(self) -> bool:
        is_type = {"struct", "class", "union", "enum"} & set(self.outer[:2])
        return self.tokens[-1] == "}" and "(" in self.outer and not is_type

    @property
    def is_unnamed(self) -> bool:
        """Whether a kernel can depend on it without naming it."""
        is_using = self.tokens[0] == "using" and "=" not in self.outer
        is_pasted = self.is_generated and "##" in self.words
        return is_using or is_pasted or "operator" in self.outer

    @property
    def is_instantiation(self) -> bool:
        return self.tokens[0] == "template" and self.tokens[1:2] != ["<"]

    @property
    def is_kernel(self) -> bool:
        return "__global__" in self.words

    @property
    def is_for_device(self) -> bool:
        return bool({"__global__", "__device__", "__constant__", "__shared__"} & self.words)


def _outer(tokens: list[str]) -> list[str]:
    """The tokens outside brackets, with each opening bracket. Template arguments are left out."""
    kept: list[str] = []
    closers: list[str] = []
    for token in tokens:
        if closers and token == closers[-1]:
            closers.pop()
        elif (
            token == "<" and closers[-1:] in ([], [">"]) and not {"=", "operator"} & set(kept[-2:])
        ):
            if "=" not in kept:
                closers.append(">")
        else:
            if not closers:
                kept.append(token)
            if token in "([{":
                closers.append(_CLOSERS[token])
    return kept


def declarations(text: str) -> list[Declaration]:
    code = blanked(text, (match.span() for match in DIRECTIVE.finditer(text)), False)
    return list(_cut(list(TOKEN.finditer(code)), macros_of(text)))


def _cut(matches: list[re.Match[str]], macros: Macros) -> Iterator[Declaration]:
    scopes: list[list[str]] = []
    tokens: list[str] = []
    start = depth = 0
    awaits_semicolon = False
    for index, match in enumerate(matches):
        token = match[0]
        after = matches[index + 1][0] if index + 1 < len(matches) else ""
        if not tokens:
            start, awaits_semicolon = match.start(), False
            if token == "}" and scopes:
                scopes.pop()
                continue
        if token == "{" and depth == 0:
            if "namespace" in tokens[:2] or tokens in (["extern", '"C"'], ["extern", '"C++"']):
                scopes.append([word for word in tokens[1:] if word.isidentifier()])
                tokens = []
                continue
            awaits_semicolon = awaits_semicolon or not _opens_function(tokens)
        tokens.append(token)
        depth += (token in "([{") - (token in ")]}")
        is_body_end = token == "}" and not awaits_semicolon and after not in ("{", ",")
        # A macro that stands for whole declarations needs no semicolon.
        is_macro_end = (
            token == ")" and depth == 0 and after.isidentifier() and _is_whole(tokens, macros)
        )
        if not after or (depth <= 0 and (token == ";" or is_body_end or is_macro_end)):
            scope = tuple(name for names in scopes for name in names if name != "namespace")
            yield Declaration((start, match.end()), tokens, scope, macros)
            tokens, depth = [], 0


def _opens_function(tokens: list[str]) -> bool:
    outer = _outer(tokens)
    if "operator" in outer:
        return True
    calls = [a for a, b in pairwise(outer) if b == "(" and a not in _NOT_NAMES]
    is_type = {"struct", "class", "union", "enum"} & set(outer) and outer[-1] not in ("(", "const")
    return bool(calls) and "=" not in outer and not is_type


def _is_whole(tokens: list[str], macros: Macros) -> bool:
    return macros.get(tokens[0], [])[-1:] in (["}"], [";"]) and _outer(tokens) == [tokens[0], "("]


def needed(found: list[Declaration], roots: Iterable[str]) -> list[Declaration]:
    """The declarations that those names may depend on."""
    declaring: dict[str, list[Declaration]] = {}
    for declaration in found:
        for name in declaration.names:
            declaring.setdefault(name, []).append(declaration)
    pending = [declaration for declaration in found if declaration.is_unnamed]
    pending += [declaration for root in roots for declaration in declaring.pop(root, ())]
    kept = set()
    while pending:
        if (declaration := pending.pop()) not in kept:
            kept.add(declaration)
            pending += [other for word in declaration.words for other in declaring.pop(word, ())]
    return [declaration for declaration in found if declaration in kept]
