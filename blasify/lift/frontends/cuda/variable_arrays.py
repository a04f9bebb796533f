"""C's arrays whose sizes are arguments, respelled for C++. Every line keeps its number.

void f(int n, float a[n][n]) {      void f(int n, float *a) { auto blasify_a = blasify_rows(a, n);
    a[1][2] = 0;               ->       { auto a = blasify_a; a[1][2] = 0;
}                                   }}
"""

import re

from blasify.errors import CannotRewrite
from blasify.lift.frontends.cuda import outline

_QUALIFIERS = {"static", "const", "restrict", "__restrict", "__restrict__"}
_TYPES = {"float", "double", "char", "short", "int", "long", "unsigned"}  # of unnamed parameters
_SIZES = r"(?P<sizes>(?:\s*\[[^][]*\])+)"
_POINTER = r"\(\s*\*(?:\s*(?:const|_*restrict_*)\b)*\s*(?P<pointer>\w+)\s*\)"
_PARAMETER = re.compile(rf"(?:{_POINTER}|(?P<array>\w+)){_SIZES}(?=\s*[,)])")
_LOCAL = re.compile(
    rf"(?<![^;{{}}])(?P<type>[\w\s]+){_POINTER}{_SIZES}\s*="
    r"(?:\s*\([\w\s]+\([\w\s*]+\)(?:\s*\[[^][]*\])+\s*\))?(?P<value>[^;,]+);"
)


def respelled(code: str) -> str:
    for one in reversed(outline.declarations(code)) if "[" in code else ():
        start, end = one.span
        if "(" in one.outer and "=" not in one.outer and "typedef" not in one.outer:
            code = code[:start] + _function(code[start:end], one.is_function) + code[end:]
    return code


def _function(text: str, has_body: bool) -> str:
    head, brace, body = text.partition("{")
    if brace and not has_body:
        return text
    # The words that end a parameter, outside any size.
    names = set(re.findall(r"(\w+)\s*[,)]", re.sub(r"\[[^][]*\]", "[]", head)))
    arrays: dict[str, str] = {}
    changed: list[str] = []

    def parameter(match: re.Match[str]) -> str:
        name, sizes = (
            match["pointer"] or match["array"],
            re.findall(r"\[(.*?)\]", match["sizes"], re.S),
        )
        inner = sizes[not match["pointer"] :]
        if any(_is_variable(size, names) for size in inner):
            arrays[name] = _rows(name, inner)
            return _in_place_of(match, f"{name} *" if name in _TYPES else f"*{name}")
        is_pure = not re.search(r"\+\+|--|=", sizes[0])  # or the parser is left to refuse it
        if match["array"] and is_pure and _is_variable(sizes[0], names | _QUALIFIERS):
            return _in_place_of(match, f"{name}[]{''.join(f'[{size}]' for size in inner)}")
        return match[0]

    def local(match: re.Match[str]) -> str:
        sizes = re.findall(r"\[(.*?)\]", match["sizes"], re.S)
        assigned = set(re.findall(r"(\w+)\s*=", match.string[: match.start()]))
        if not any(_is_variable(size, names | assigned) for size in sizes):
            return match[0]
        changed.append(match["pointer"])
        first = f"({match['type']} *)({match['value']})"
        return _in_place_of(match, f" auto {match['pointer']} = {_rows(first, sizes)};")

    head, body = _PARAMETER.sub(parameter, head), _LOCAL.sub(local, body)
    for name in (*arrays, *changed):
        if re.search(rf"\b(?:sizeof|_*typeof_*)[\s(*]*{name}\b", body):
            raise CannotRewrite(
                f"sizeof is taken of `{name}`, whose size is not a constant; write out the product"
            )
    if not (arrays and brace):
        return head + brace + body
    outer = "".join(f"auto blasify_{name} = {rows}; " for name, rows in arrays.items())
    inner = "".join(f"auto {name} = blasify_{name}; " for name in arrays)
    return f"{head}{{ {outer}{{ {inner}{body}}}"


def _is_variable(size: str, names: set[str]) -> bool:
    return size.strip() == "*" or not names.isdisjoint(re.findall(r"[A-Za-z_]\w*", size))


def _rows(first: str, sizes: list[str]) -> str:
    for size in reversed(sizes):
        first = f"blasify_rows({first}, {size})"
    return " ".join(first.split())


def _in_place_of(match: re.Match[str], text: str) -> str:
    before = match[0].removesuffix(match[0].lstrip())
    return before + " ".join(text.split()) + "\n" * match[0][len(before) :].count("\n")
