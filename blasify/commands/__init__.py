"""The `blasify` command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import blasify
from blasify.adaptive.decisions import PINS
from blasify.bench import SUITES
from blasify.commands import bench, info, run, verify
from blasify.errors import BlasifyError


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="blasify", description=blasify.__doc__)
    parser.add_argument("--version", action="version", version=blasify.__version__)
    commands = parser.add_subparsers(required=True, dest="command")

    running = commands.add_parser(
        "run",
        help="run a program, with its kernels replaced wherever that is faster",
        usage="blasify run [--pin CHOICE] [--json FILE] (SCRIPT.py | -m MODULE) [ARG ...]",
    )
    running.add_argument("--pin", choices=PINS, help="what runs; default: auto, the faster")
    running.add_argument("--json", type=Path, metavar="FILE", help="write the table there too")
    running.add_argument("-m", dest="is_module", action="store_true", help="it is a module")
    running.add_argument("program", nargs=argparse.REMAINDER, help="it, and its own arguments")

    commands.add_parser("info", help="show the card, the libraries, the routes and the cache")

    checking = commands.add_parser("verify", help="check the five forum kernels on this machine")
    checking.add_argument(
        "--device", choices=["cuda", "cpu"], help="default: a GPU if there is one"
    )

    timing = commands.add_parser("bench", help="time blasify beside its peers and the floor")
    timing.add_argument(
        "suites",
        nargs="*",
        metavar="SUITE",
        help=f"any of {', '.join(SUITES)}; default: all that can run",
    )
    timing.add_argument(
        "--out",
        type=Path,
        default=Path("bench-results"),
        help="folder for the table, JSON and chart",
    )
    timing.add_argument(
        "--skip",
        action="append",
        default=[],
        metavar="PEER",
        help="leave out a peer, such as jax.jit",
    )

    lifting = commands.add_parser(
        "rewrite",
        help="print a kernel as Python or CUDA C++ that calls the libraries",
        epilog="example: blasify rewrite gemm.cu -I include -D TILE=16 n=512",
    )
    lifting.add_argument("file", type=Path, metavar="FILE.cu")
    lifting.add_argument(
        "arguments",
        nargs="*",
        metavar="NAME=VALUE",
        help="each integer's value; a pointer's number of elements may be left out",
    )
    lifting.add_argument("--kernel", help="its name; default: the only one in the file")
    lifting.add_argument(
        "-I", dest="folders", action="append", default=[], metavar="FOLDER", help="has headers"
    )
    for flag, metavar, what in (("-D", "NAME=VALUE", "defines"), ("-U", "NAME", "undefines")):
        lifting.add_argument(
            flag,
            dest="macros",
            action="append",
            default=[],
            type=flag.__add__,
            metavar=metavar,
            help=f"{what} a macro",
        )
    lifting.add_argument("--std", metavar="STANDARD", help="such as c++20")
    lifting.add_argument("--grid", metavar="X,Y,Z", help="default: one that covers the guards")
    lifting.add_argument("--block", metavar="X,Y,Z", help="default: one that suits the kernel")
    lifting.add_argument("--shared-mem", metavar="BYTES", help="default: what the kernel reaches")
    lifting.add_argument("--device", choices=["cuda", "cpu"], help="default: a GPU if there is one")
    lifting.add_argument(
        "--out", type=Path, metavar="FILE", help="FILE.py or FILE.cu; default: standard output"
    )
    lifting.add_argument(
        "--emit", choices=["python", "cuda"], help="default: cuda for --out FILE.cu, else python"
    )
    lifting.add_argument(
        "--route",
        choices=["cublas", "fused"],
        help="in C++, make products cuBLAS calls or generated kernels; default: the faster",
    )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """0 if every result is right, 1 if one is wrong, and 2 if the command could not run."""
    parser = _parser()
    arguments, rest = parser.parse_known_args(argv)
    # argparse ends a list of words at the first option.
    words = getattr(arguments, "arguments", getattr(arguments, "suites", None))
    if rest and (words is None or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    elif words is not None:
        words += rest
    try:
        if arguments.command == "info":
            return info.run()
        if arguments.command == "rewrite":
            from blasify.commands import rewrite

            return rewrite.run(arguments)
        if arguments.command == "verify":
            return verify.run(arguments.device)
        if arguments.command == "bench":
            return bench.run(arguments.suites, arguments.out, arguments.skip)
        run.prepare(arguments)
    except (BlasifyError, OSError) as error:
        print(f"blasify: {error}", file=sys.stderr)
        return 2
    return run.run(arguments)  # whose errors and status are the program's
