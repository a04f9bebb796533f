"""C's arrays whose sizes are arguments, respelled for C++. Every line keeps its number.

void f(int n, float a[n][n]) {      void f(int n, float *a) { auto rows = blasify_rows(a, n);
    a[1][2] = 0;               ->       { auto a = rows; a[1][2] = 0;
}                                   }}

A local one gets as much room as a usual stack has, and the analysis forwards what is stored there.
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
_DECLARED = re.compile(
    r"(?<![^;{}])(?P<type>(?:\s*(?!(?:return|else|do)\b)\w+\b)+?)\s+"
    r"(?P<arrays>\w+(?:\s*\[[^][]*\])+(?:\s*,\s*\w+(?:\s*\[[^][]*\])+)*)\s*;"
)
_STACK_BYTES = 8 << 20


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
    assigned, varying = set(names), set(names)
    for name, value in re.findall(r"\b(\w+)\s*=(?!=)([^;,]*)", body):
        assigned.add(name)
        varying.update([name] * _is_variable(value, varying))
    arrays: dict[str, str] = {}
    ranks: dict[str, int] = {}  # of all that are respelled

    def parameter(match: re.Match[str]) -> str:
        name, sizes = (
            match["pointer"] or match["array"],
            re.findall(r"\[(.*?)\]", match["sizes"], re.S),
        )
        inner = sizes[not match["pointer"] :]
        if any(_is_variable(size, names) for size in inner):
            arrays[name], ranks[name] = _rows(name, inner), len(inner) + 1
            return _in_place_of(match, f"{name} *" if name in _TYPES else f"*{name}")
        is_pure = not re.search(r"\+\+|--|=", sizes[0])  # or the parser is left to refuse it
        if match["array"] and is_pure and _is_variable(sizes[0], names | _QUALIFIERS):
            return _in_place_of(match, f"{name}[]{''.join(f'[{size}]' for size in inner)}")
        return match[0]

    def local(match: re.Match[str]) -> str:
        sizes = re.findall(r"\[(.*?)\]", match["sizes"], re.S)
        if not any(_is_variable(size, assigned) for size in sizes):
            return match[0]
        ranks[match["pointer"]] = len(sizes) + 1
        first = f"({match['type']} *)({match['value']})"
        return _in_place_of(match, f" auto {match['pointer']} = {_rows(first, sizes)};")

    def declared(match: re.Match[str]) -> str:
        type, made = match["type"], []
        each = re.findall(rf"(\w+){_SIZES}", match["arrays"])
        if not any(_is_variable(sizes, varying) for _, sizes in each):
            return match[0]
        for name, sizes in each:
            ranks[name] = sizes.count("[")
            rows = _rows(f"{name}_on_the_stack", re.findall(r"\[(.*?)\]", sizes, re.S)[1:])
            room = f"{type} {name}_on_the_stack[{_STACK_BYTES} / sizeof({type})];"
            made += [room, f"auto {name} = {rows};"]
        return _in_place_of(match, " ".join(made))

    head = _PARAMETER.sub(parameter, head)
    body = _DECLARED.sub(declared, _LOCAL.sub(local, body))
    for name, rank in ranks.items():
        sized = rf"\b(?:sizeof|_*typeof_*)[\s(*]*{name}\b(?:\s*\[\w*\])*"
        if any(x.count("*") + x.count("[") < rank for x in re.findall(sized, body)):
            raise CannotRewrite(
                f"sizeof is taken of `{name}`, whose size is not a constant; write out the product"
            )
    if not (arrays and brace):
        return head + brace + body
    outer = "".join(f"auto blasify_of_{name} = {rows}; " for name, rows in arrays.items())
    inner = "".join(f"auto {name} = blasify_of_{name}; " for name in arrays)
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
