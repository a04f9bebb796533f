"""Tries a source that might hang or crash clang in a process of its own, which can be stopped.

Starting that process takes longer than a parse, so a small source is spared it, unless it has the
means to grow without bound: macros that multiply, or templates that use themselves.
"""

import json
import re
import subprocess
import sys
from itertools import pairwise

from blasify.errors import CannotRewrite
from blasify.lift.frontends.cuda import limits, outline, syntax
from blasify.lift.frontends.cuda.compilers import Compiler
from blasify.lift.frontends.cuda.text import DIRECTIVE, TOKEN, UNROLL

_SAFE_TOKENS = 4000
_SAFE_TEMPLATES = 8
_UNKNOWN = (float("inf"), 1.0)
_OUT_OF_TIME = 77
# It counts the processor's time, so that a busy machine refuses nothing that an idle one takes.
_PROGRAM = f"""
import json, os, sys, threading, time
path, file, options, files, seconds = json.load(sys.stdin)
sys.path[:] = path
from clang import cindex
index = cindex.Index.create()

def watch(end=time.process_time() + seconds):
    while time.process_time() < end:
        time.sleep(0.02)
    os._exit({_OUT_OF_TIME})

threading.Thread(target=watch, daemon=True).start()
index.parse(file, options, [tuple(pair) for pair in files])
os._exit(0)
"""


def parsed(
    code: str, prelude: str, compiler: Compiler, record_directives: bool = False
) -> syntax.Tree:
    code = UNROLL.sub(lambda match: " " * len(match[0]), code)
    if _may_grow(code):
        _parse_in_child(code, prelude, compiler.standard)
    return syntax.Tree(code, prelude, compiler.standard, record_directives)


def _parse_in_child(code: str, prelude: str, standard: str) -> None:
    syntax.bindings()
    files = [(syntax.SOURCE_FILE, code), (syntax.PRELUDE_FILE, prelude)]
    request = [sys.path, syntax.SOURCE_FILE, syntax.options(standard), files, limits.CLANG_SECONDS]
    status = subprocess.run(
        [sys.executable, "-I", "-S", "-c", _PROGRAM],
        input=json.dumps(request).encode(),
        capture_output=True,
    ).returncode
    if status == _OUT_OF_TIME:
        raise CannotRewrite(
            f"macros or templates are still expanding after the limit of {limits.CLANG_SECONDS} "
            "seconds of the processor's time; use loops in place of repeated code"
        )
    if status:
        raise limits.too_deep()


def _may_grow(code: str) -> bool:
    tokens = TOKEN.findall(code)
    if len(tokens) > _SAFE_TOKENS or re.search(r"##|%:|_Pragma", code):
        return True
    templates = [one for one in outline.declarations(code) if "template" in one.words]
    aliases = sum(token in ("template", "typedef", "using", "auto") for token in tokens)
    if (templates and aliases > 3 * _SAFE_TEMPLATES) or len(templates) > _SAFE_TEMPLATES:
        return True
    if any(map(_may_use_itself, templates)):
        return True
    if sum(not one.is_instantiation for one in templates) > len(
        {frozenset(one.names) for one in templates}
    ):
        return True
    return _expanded_size(code) > _SAFE_TOKENS


def _may_use_itself(template: outline.Declaration) -> bool:
    if "template" in template.tokens[1:] or template.is_generated:
        return True
    if template.is_function:
        return sum(token in template.names for token in template.tokens) > 1
    uses = sum(
        token in template.names and after == "<" for token, after in pairwise(template.tokens)
    )
    return uses > template.is_instantiation


def _expanded_size(code: str) -> float:
    """At least as many tokens as the macros give, or infinity where that is hard to tell."""
    macros: dict[str, tuple[list[str], list[str]]] = {}
    for directive in DIRECTIVE.finditer(code):
        if directive[1] == "define" and (head := re.match(r"\s*(\w+)(\([^)]*\))?", directive[2])):
            parameters, body = macros.setdefault(head[1], ([], []))
            parameters += [*re.findall(r"\w+", head[2]), "__VA_ARGS__"] if head[2] else []
            body += TOKEN.findall(directive[2][head.end() :])
    known: dict[str, tuple[float, float]] = {}

    def measure(tokens: list[str], parameters: list[str], depth: int) -> tuple[float, float]:
        """The tokens given, and the copies made of the arguments."""
        size, copies, repeats, next_repeat = 0.0, 0.0, [1.0], 1.0
        for token, after in zip(tokens, [*tokens[1:], ""], strict=False):
            weight, repeat = 1.0, 1.0
            if token in parameters:
                copies += repeats[-1]
            elif token in macros:
                if token not in known:
                    known[token] = _UNKNOWN
                    if depth < _SAFE_TEMPLATES:
                        known[token] = measure(macros[token][1], macros[token][0], depth + 1)
                weight, repeat = known[token]
                if macros[token][0] and after != "(":  # it may be called somewhere unseen
                    return _UNKNOWN
            elif token == "(":
                repeats.append(repeats[-1] * next_repeat)
            elif token == ")" and len(repeats) > 1:
                repeats.pop()
            size, next_repeat = size + weight * repeats[-1], repeat
        return (size, max(copies, 1)) if depth == 0 or len(repeats) == 1 else _UNKNOWN

    return measure(TOKEN.findall(re.sub(r"(?m)^#(?:define|undef).*", "", code)), [], 0)[0]
