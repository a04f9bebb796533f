"""Undoes what forums, editors and Markdown do to code. Every line keeps its number."""

import html
import re
from collections.abc import Callable

from blasify.lift.frontends.cuda import outline, text

_FENCE = re.compile(r"^[^\S\n]*(?:```+|~~~+)[\w+# .-]*$", re.MULTILINE)
_TAG = re.compile(r"\[code(?:box)?(?:=\w+)?\](.*?)\[/code(?:box)?\]", re.DOTALL)
_ODD_SPACE = re.compile(r"[^\S\0-\x7f]|[\u200b-\u200f\u2060\ufeff\xad]")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d\u2212", "''\"\"-")
# A forum makes one dash of `--`. Only after a name and before a closer can it be nothing else.
_DECREMENT = re.compile(r"(?<=[\w\]])[\u2013\u2014](?=\s*[;),\]])")
_ENTITY = re.compile(r"&(?:lt|gt|amp|quot|apos|nbsp|#\d+|#x[\da-fA-F]+);")
_TYPES = "void|float|double|int|unsigned|char|bool|long|short|const|static|inline|volatile"
_SPACES = "global|device|shared|constant|host|forceinline"
_BARE_KEYWORD = re.compile(
    rf"(?<![\w.>*])(\*\*|_|)({_SPACES})\1(?=\s+(?:\*\*|_|__)?(?:{_TYPES}|{_SPACES})"
    r"|\s+\w+(?:<[^<>;]*>)?[\s*&]+\w+\s*[(\[;,=])"
    r"|(?<![\w.>:])(\*\*|)(launch_bounds|syncthreads|syncwarp)\3(?=\s*\()"
)
_CODE_START = re.compile(
    rf"\s*(?:#\s*[a-z]+\b|[{{}}]|__\w|(?:{_TYPES}|template|typedef|struct|class|union|enum|extern"
    r"|namespace|using|constexpr|auto)\b|[\w:<>]+[\s*&]+\w+\s*[(=;\[]|[A-Z_]+\()"
)
_SENTENCE = re.compile(r"[^;{}()=#]*(?:\w[.?!:]|\b(?:the|is|to|of|I|it|this)\s.*)\s*")
_CODE = re.compile(r"[{}]|;\s*$")

Repair = Callable[[str], str]


def _in_code(change: Repair) -> Repair:
    """`change`, kept away from comments and strings."""

    def changed(source: str) -> str:
        pieces, done = [], 0
        for match in text.OPAQUE.finditer(source):
            pieces += [change(source[done : match.start()]), match[0]]
            done = match.end()
        return "".join(pieces) + change(source[done:])

    return changed


def _only(source: str, spans: list[tuple[int, int]]) -> str:
    edges = [0, *(edge for span in spans for edge in span), len(source)]
    return text.blanked(source, zip(edges[::2], edges[1::2], strict=True), False)


def _unfenced(source: str) -> str:
    """Only what is between fences is code. A paste may have lost the first fence or the last."""
    comments = [match.span() for match in text.OPAQUE.finditer(source)]
    fences = [m for m in _FENCE.finditer(source) if not any(a < m.end() < b for a, b in comments)]
    if len(fences) % 2:
        return text.blanked(source, (fence.span() for fence in fences))
    inside = [(a.end(), b.start()) for a, b in zip(fences[::2], fences[1::2], strict=True)]
    return _only(source, inside) if inside else source


def _untagged(source: str) -> str:
    inside = [match.span(1) for match in _TAG.finditer(source)]
    return _only(source, inside) if inside else source


def _unescaped(source: str) -> str:
    def character(entity: re.Match[str]) -> str:
        return re.sub(r"\s", " ", html.unescape(entity[0]))

    return _ENTITY.sub(character, source)


def _with_underscores(code: str) -> str:
    def restored(match: re.Match[str]) -> str:
        word = match[2] or match[4]
        return f"__{word}" if word.startswith("sync") else f"__{word}__"

    return _BARE_KEYWORD.sub(restored, code)


def _without_prose(source: str) -> str:
    """Between declarations, a line is kept only if one could begin with it. With no sentence
    among the others this is no post, and they may be code."""
    lines, depth, is_open, has_sentence = source.split("\n"), 0, False, False
    for number, line in enumerate(text.logical_lines(source)):
        if not line.strip() or line.startswith("#"):
            continue
        is_sentence = bool(_SENTENCE.fullmatch(line))
        if not is_open and not _CODE.search(line) and (is_sentence or not _CODE_START.match(line)):
            lines[number], has_sentence = "", has_sentence or is_sentence
            continue
        tokens = text.TOKEN.findall(line)
        depth = max(depth + tokens.count("{") - tokens.count("}"), 0)
        is_open = depth > 0 or tokens[-1] not in ";}"
    return "\n".join(lines) if has_sentence else source


def _without_repeats(source: str) -> str:
    """A thread often quotes its kernel again."""
    code, seen, lines = "\n".join(text.logical_lines(source)), set(), source.split("\n")
    for one in outline.declarations(code):
        first, last = (text.line_at(code, edge) for edge in one.span)
        is_alone = not any(line.lstrip().startswith("#") for line in lines[first - 1 : last])
        if one.is_function and is_alone and (one.scope, *one.tokens) in seen:
            lines[first - 1 : last] = [""] * (last - first + 1)
        seen.add((one.scope, *one.tokens))
    return "\n".join(lines)


# No program has these outside its comments and strings.
_CERTAIN: dict[str, Repair] = {
    "Markdown fences": _unfenced,
    "a terminal's colour codes": lambda source: _COLOUR.sub("", source),
    "odd spaces": _in_code(lambda code: _ODD_SPACE.sub(" ", code)),
    "curly quotes or typographic dashes": _in_code(
        lambda code: _DECREMENT.sub("--", code.translate(_QUOTES))
    ),
}
# A program might mean these as they stand, so they are for one that does not parse.
_LIKELY: dict[str, Repair] = {
    "a forum's [code] tags": _untagged,
    "HTML entities": _unescaped,
    "keywords that had lost their underscores": _in_code(_with_underscores),
}
_OF_POSTS: dict[str, Repair] = {
    "prose around the code": _without_prose,
    "a function that is quoted twice": _without_repeats,
}


def _repaired(source: str, repairs: dict[str, Repair], found: list[str]) -> tuple[str, list[str]]:
    for name, repair in repairs.items():
        if (repaired := repair(source)) != source:
            source, found = repaired, [*found, name]
    return source, found


def readings(source: str) -> list[tuple[str, list[str]]]:
    """The texts that may be meant, the most literal first, each with what was repaired in it."""
    first = _repaired(source, _CERTAIN, [])
    second = _repaired(first[0], _LIKELY, first[1])
    return [first] if second == first else [first, second]


def as_post(source: str, found: list[str]) -> tuple[str, list[str]]:
    return _repaired(source, _OF_POSTS, found)
