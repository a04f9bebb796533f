"""Decides whether a header that was not read could have changed the kernel.

It could if it is included inside something that the kernel uses; if it might define a macro that a
condition tests, and that condition chooses code or macros of the kernel; or if it is the project's
own and might redefine a macro of the kernel. A name that only it declares is an error anyway.
"""

import re
from collections.abc import Iterator, Set
from dataclasses import dataclass, field

from blasify.errors import CannotRewrite, where
from blasify.lift.frontends.cuda import includes, outline, prelude, text
from blasify.lift.frontends.cuda.preprocessor import Preprocessed, Row

# The macros of compilers and platforms, which no header defines.
_PREDEFINED = re.compile(
    r"defined|true|false|not|and|or|linux|unix|WIN(?:32|64)|BLASIFY_\w+|_(?:MSC|MSVC|WIN|M_|OPEN|LP64)\w*"
    r"|__(?:CUDA|NV|HIP|GNU|clang|INTEL|PGI|SYCL|cpp|cplusplus|has_|STDC|linux|unix|APPLE|MACH|MINGW"
    r"|CYGWIN|QNX|ANDROID|FreeBSD|x86|i386|amd64|aarch|arm|ARM|powerpc|ppc|LP64|SSE|AVX|SIZEOF"
    r"|BYTE_ORDER|ORDER_|DEVICE_EMULATION|USE_FAST|CHAR_UNSIGNED)\w*"
)


@dataclass
class _Group:
    """An #if with its #elif and #else. Rows are known by their index."""

    start: int
    is_decided: bool  # a branch has been taken, or the whole lies in one that was not
    cause: tuple[str, int] | None = None  # the macro in doubt, and the include that may define it
    offers: set[str] = field(default_factory=set)


def missing(source: Preprocessed, before: int | None = None) -> list[int]:
    """The rows that include a header which is neither found nor known."""
    rows = enumerate(source.rows[:before])
    return [n for n, row in rows if row.is_active and row.unread and _is_own(row)]


def _is_own(row: Row) -> bool:
    return includes.family_of(row.unread) is None


def describe(source: Preprocessed, index: int) -> str:
    row, place = source.rows[index], where(source.line(index + 1))
    if _is_own(row):
        return f"the header {row.unread} ({place}) is not found; give its folder with -I"
    return f"the header {row.unread} ({place}) is a library's, and is not read"


def check(source: Preprocessed, spans: list[tuple[int, int]], words: Set[str]) -> None:
    """`spans` has the first and last row of each declaration that the kernel uses."""

    def refusal(include: int, why: str, index: int) -> CannotRewrite:
        return CannotRewrite(f"{why}: {describe(source, include)}", source.line(index + 1))

    if not source.unread:
        return
    rows, last = source.rows, max(end for _, end in spans)
    for index, row in enumerate(rows[:last]):
        if row.unread and row.is_active and any(a <= index <= b for a, b in spans):
            raise refusal(index, "a part of the kernel is in another file", index)
    for include in missing(source, last)[-1:]:
        for index, row in enumerate(rows[:include]):
            if row.kind == "define" and row.is_active and row.number and _name(row) in words:
                raise refusal(include, f"a later header may redefine {_name(row)}", index)
    for group, end in _doubtful_groups(source):
        assert group.cause is not None
        chooses_code = any(a <= end and group.start <= b for a, b in spans)
        if chooses_code or (group.start < last and group.offers & {*words, "#include"}):
            name, include = group.cause
            raise refusal(include, f"the kernel depends on {name}, which is not known", group.start)


def _name(row: Row) -> str:
    return "".join(text.TOKEN.findall(row.rest)[:1])


def _doubtful_groups(source: Preprocessed) -> Iterator[tuple[_Group, int]]:
    rows = source.rows
    macros: outline.Macros = {}
    tainted: dict[str, tuple[str, int]] = {}
    unread: list[int] = []
    groups: list[_Group] = []
    for index, row in enumerate(rows):
        if row.kind.startswith("if"):
            groups.append(_Group(index, not row.is_active))
        if row.kind == "endif" and groups:
            if (group := groups.pop()).cause is not None:
                group.offers = _offers(rows[group.start : index])
                tainted |= dict.fromkeys(group.offers, group.cause)
                yield group, index
        elif row.kind in text.CONDITIONALS and groups and not groups[-1].is_decided:
            group = groups[-1]
            group.is_decided = index + 1 < len(rows) and rows[index + 1].is_active
            tested = outline.reached(text.TOKEN.findall(row.rest), macros)
            for name in () if _is_guard(rows, index) else sorted(filter(str.isidentifier, tested)):
                definers = (n for n in unread if name not in macros and _may_define(rows[n], name))
                cause = tainted.get(name) or next(((name, n) for n in definers), None)
                group.cause = group.cause or cause
        elif row.is_active and row.unread:
            unread.append(index)
        elif row.is_active and row.kind in ("define", "undef"):
            macros[_name(row)] = text.TOKEN.findall(row.rest)[1:]


def _may_define(include: Row, name: str) -> bool:
    family = includes.family_of(include.unread)
    if family is None:
        return not _PREDEFINED.fullmatch(name)
    return bool(re.fullmatch(family.macros, name)) and not prelude.has_macro(name)


def _is_guard(rows: list[Row], index: int) -> bool:
    """Whether it is `#ifndef X`, then `#define X` with no value that could matter."""
    test = re.fullmatch(
        r"ifndef\s+(\w+)|if\s*!\s*defined[\s(]+(\w+)[\s)]*", rows[index].text[1:].strip()
    )
    after = next((row for row in rows[index + 1 : index + 20] if row.text.strip()), None)
    if test is None or after is None or after.kind != "define":
        return False
    name = test[1] or test[2]
    is_file_name = re.search(r"_(?:H|HPP|CUH?|INCLUDED)_*$", name, re.IGNORECASE)
    return after.rest.split() == [name] or bool(is_file_name and _name(after) == name)


def _offers(rows: list[Row]) -> set[str]:
    """What a group defines in any branch, and declares in those that were not taken."""
    names = {_name(row) for row in rows if row.kind in ("define", "undef")}
    for row in rows:
        header = re.search(r'["<](.+)[">]', row.rest) if row.kind in text.INCLUDES else None
        if row.kind in text.INCLUDES and not (header and includes.family_of(header[1])):
            names.add("#include")
    skipped = "\n".join(row.text for row in rows if not row.is_active and not row.kind)
    declared = (one for one in outline.declarations(skipped) if one.is_for_device)
    return names.union(*(one.names for one in declared))
