"""Prepares the user's text for clang. Every line keeps its number."""

import re
from collections.abc import Callable, Iterable

from blasify.errors import CannotRewrite
from blasify.lift.frontends.cuda import limits

_STRING = r'"(?:\\.|[^"\\\n])*"'
_CHARACTER = r"'(?:\\.[0-9a-fA-F]*|[^'\\\n])'"
_NUMBER = r"\.?\d(?:[eEpP][+-]|'(?=\w)|[\w.])*"
TOKEN = re.compile(rf"[A-Za-z_$][\w$]*|{_NUMBER}|{_STRING}|{_CHARACTER}|::|\#\#|->|\S")
DIRECTIVE = re.compile(r"^[^\S\n]*(?:\#|%:)[^\S\n]*(\w*)(.*)", re.MULTILINE)
CONDITIONALS = ("if", "ifdef", "ifndef", "elif", "elifdef", "elifndef", "else", "endif")
INCLUDES = ("include", "include_next", "import")

OPAQUE = re.compile(
    r'//.*|/\*(?s:.*?)(?:\*/|\Z)|\b(?:u8|[uUL])?R"([^\s()\\]{0,16})\((?s:.*?)(?:\)\1"|\Z)'
    rf"|{_STRING}|{_CHARACTER}"
)
# NVRTC is given these, so that the original is as fast as it was. Clang is stricter about them.
UNROLL = re.compile(r"^#pragma[^\S\n]+(?:no)?unroll\b.*", re.MULTILINE)
_LASTING = re.compile(r"#(?!pragma\s+(?:no)?unroll)")
_SPLICE = re.compile(r"\\[^\S\n]*\n")
# Stands for a line break inside a logical line, until it is known whether that is a directive.
_JOINED = "\0"
_BLANKS = re.compile(r"[^\S\n\t]|[\0\x1a\ufeff\u200b]")
_NAMES_A_FILE = re.compile(r"[^\S\n]*#[^\S\n]*(?:include\w*|import|(?:line)?[^\S\n]*\d+)[^\S\n]*")


def normalized(source: str) -> str:
    if len(source) > limits.SOURCE_CHARACTERS:
        raise CannotRewrite(
            f"the source has more characters than the limit of {limits.SOURCE_CHARACTERS:,}; pass "
            "only the kernel and what it uses"
        )
    return source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def logical_lines(source: str) -> list[str]:
    """With no comments, one line to a directive, and no directive that cannot bear on a kernel."""
    text = OPAQUE.sub(_plain, _spliced(_BLANKS.sub(" ", source)))
    text = "\n".join(map(_logical_line, text.split("\n")))
    text = _SPLICE.sub("`\n", text)  # a backslash that had a comment after it
    return text.split("\n")[: source.count("\n") + 1]


def ascii_only(text: str) -> str:
    """Letters beyond ASCII may be in names. Whatever else is beyond it becomes an error."""
    return re.sub(r"[^\0-\x7f]", lambda m: f"_u{ord(m[0]):x}" if m[0].isalpha() else "`", text)


def for_clang(text: str, line_of: Callable[[int], int]) -> str:
    return _with_full_loop_heads(ascii_only(text), line_of)


def _spliced(text: str) -> str:
    """Joins continued lines, and puts their breaks back after the joined line."""
    lines, joined = [], []
    for line in text.split("\n"):
        joined.append(_SPLICE.sub("", line + "\n"))
        if joined[-1].endswith("\n"):
            lines.append("".join(joined) + "\n" * (len(joined) - 1))
            joined = []
    return "".join(lines + joined)


def _plain(match: re.Match[str]) -> str:
    found = match[0]
    if found[0] in "\"'":
        start = match.string.rfind("\n", 0, match.start()) + 1
        if _NAMES_A_FILE.fullmatch(match.string, start, match.start()):
            return found
        return re.sub(r"[^\0-\x7f]|/(?=[/*])", "?", found) if len(found) > 3 else found
    is_open = found.startswith("/*") and not found[2:].endswith("*/")
    return ("`" if is_open else " " if found[0] == "/" else '""') + _JOINED * found.count("\n")


def _logical_line(line: str) -> str:
    """A comment over several lines does not end a directive."""
    if "#" not in line and "%:" not in line:
        return line.replace(_JOINED, "\n")
    flat, breaks = line.replace(_JOINED, " "), "\n" * line.count(_JOINED)
    if not (directive := DIRECTIVE.match(flat)):
        return "\n".join(p if not DIRECTIVE.match(p) else "`" for p in line.split(_JOINED))
    name, rest = directive.groups()
    if name.isdigit():  # as a preprocessor writes #line
        name, rest = "line", f" {name}{rest}"
    elif name == "pragma" and rest.split() == ["once"]:
        name, rest = "once", ""
    is_kept = name in (*CONDITIONALS, *INCLUDES, "define", "undef", "error", "line", "once") or (
        name == "pragma" and re.match(r"\s*(pack|unroll|nounroll|push_macro|pop_macro)\b", rest)
    )
    return (f"#{name}{rest}" if is_kept else "") + breaks


def _with_full_loop_heads(text: str, line_of: Callable[[int], int]) -> str:
    """Fills the empty parts of `for (;;)`, since libclang does not say which parts are there."""
    pieces, done, previous = [], 0, ""
    heads: list[int | None] = []  # for each open bracket of a `for`, the semicolons so far
    for match in TOKEN.finditer(text):
        token, seen = match[0], heads[-1] if heads else None
        if seen is not None and token in ";)" and previous in ("(", ";"):
            pieces += [text[done : match.start()], "true" if seen == 1 else "(void)0"]
            done = match.start()
        if token in "({":
            heads.append(0 if previous == "for" else None)
        elif token in ")}" and heads:
            heads.pop()
        elif token == ";" and seen is not None:
            heads[-1] = seen + 1
        if len(heads) > limits.BRACKETS:
            raise CannotRewrite(
                f"brackets are nested more than {limits.BRACKETS} deep; give the inner parts "
                "variables or functions of their own",
                line_of(line_at(text, match.start())),
            )
        previous = token
    return "".join(pieces) + text[done:]


def line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def blanked(text: str, spans: Iterable[tuple[int, int]], keep_directives: bool = True) -> str:
    """`text` with spaces in those spans."""
    pieces, done = [], 0
    for start, end in sorted(spans):
        start, end = max(start, done), max(end, done)
        lines = text[start:end].split("\n")
        kept = (x if keep_directives and _LASTING.match(x) else " " * len(x) for x in lines)
        pieces += [text[done:start], "\n".join(kept)]
        done = end
    return "".join(pieces) + text[done:]
