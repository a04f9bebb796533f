"""The kernel as text for nvcc, in a namespace of its own, for the test of a printed file."""

import re
from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from blasify.lift.frontends.cuda import prelude, text
from blasify.lift.frontends.cuda.compilers import Compiler
from blasify.lift.frontends.cuda.signature import Declared
from blasify.lift.frontends.cuda.unit import Unit
from blasify.problems.dtypes import DType

SPACE = "blasify_original"
# A host's headers define these, and NVRTC leaves them to the user.
_HOST_MACROS = frozenset(("errno", "linux", "unix", "stdin", "stdout", "stderr"))
_DEFINED = re.compile(r"^\s*#\s*define\s+(\w+)", re.MULTILINE)
# Unused variables, statements that cannot be reached, and the like: they are not the file's own.
_QUIET = "#pragma nv_diag_suppress 68, 111, 128, 174, 177, 186, 549, 550, 1675, 2361"


class Standalone(NamedTuple):
    """`lines` define `blasify_entry`, and leave no macro behind."""

    includes: Sequence[str]
    lines: Sequence[str]
    is_on_host: bool
    flags: Sequence[str]  # of nvcc, that change its arithmetic
    alignments: Sequence[int]  # of the kernel's own parameters
    references: Set[int]  # those of them that are passed as addresses
    index_dtypes: Mapping[int, DType]  # of those that are accessors


def standalone(
    parsed: Unit, code: str, entry: str, declared: Sequence[Declared], compiler: Compiler
) -> Standalone:
    """`code` has the kernel, and `entry` names what a launch or a call starts."""
    is_on_host = not parsed.function.marks & {"global", "device"}
    includes, stand_ins = prelude.for_nvcc(parsed.words, parsed.hidden, compiler, is_on_host)
    stand_ins = stand_ins.replace("namespace ::std;", f"namespace {SPACE}::std;")
    again = sorted({*_DEFINED.findall(stand_ins)} & {*_DEFINED.findall(code)})
    # A macro that only a pragma names has been taken out.
    known = set(text.TOKEN.findall(text.UNROLL.sub("", code))) | {"pragma", "unroll"}
    code = text.UNROLL.sub(lambda x: x[0] * (known >= {*re.findall(r"\b[^\W\d]\w*", x[0])}), code)
    if is_on_host:  # the room for an array that is sized by arguments would fill a host's stack
        code = re.sub(r"\b\w+_on_the_stack\[\d+ / sizeof", r"static \g<0>", code)
    whole = stand_ins + "".join(f"#undef {name}\n" for name in again) + code
    defined = set(_DEFINED.findall(whole))
    hidden = (parsed.hidden | _HOST_MACROS) & set(text.TOKEN.findall(code))
    kept = [
        x.rstrip() for x in whole.split("\n") if x.strip() and not re.match(r"#\s*(?:line\b|\d)", x)
    ]
    lines = [
        _QUIET,
        *(f"#undef {name}" for name in sorted(defined | hidden)),
        f"namespace {SPACE} {{",
        *kept,
        f"auto* const blasify_entry = {entry};",
        f"}}  // namespace {SPACE}",
        *(f"#undef {name}" for name in sorted(defined)),
    ]
    flags = [x for x in compiler.options.for_nvcc if not x.startswith("-std") or x[-2] == "2"]
    return Standalone(
        includes,
        lines,
        is_on_host,
        flags,
        [node.type.get_align() for node in parsed.function.arguments],
        {n for n, x in enumerate(declared) if x.is_pointer},
        {n: x.index_dtype for n, x in enumerate(declared) if x.index_dtype is not None},
    )
