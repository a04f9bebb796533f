"""How large a source may be. Past these, it is refused before it can take long."""

from blasify.errors import CannotRewrite

SOURCE_CHARACTERS = 256 * 1024
# Of all headers together, each counted as often as it is included.
INCLUDED_CHARACTERS = 8 * 1024 * 1024
INCLUDE_DEPTH = 64
NAME_CHARACTERS = 256
BRACKETS = 64
# Of statements, expressions and inlined calls together.
DEPTH = 150
# Expressions and statements visited, with every call inlined.
STEPS = 40_000
OBJECT_BYTES = 4096
# Of the processor's time, for clang to expand macros and templates. It has no count of its work.
CLANG_SECONDS = 3


def too_deep(line: int = 0) -> CannotRewrite:
    return CannotRewrite(
        f"statements, expressions and calls are nested too deeply (the limit is {DEPTH} levels); "
        "give the inner parts variables of their own",
        line,
    )
