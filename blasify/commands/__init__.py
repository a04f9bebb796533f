"""The `blasify` command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import blasify
from blasify.bench import SUITES
from blasify.commands import bench, info, verify
from blasify.errors import BlasifyError


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="blasify", description=blasify.__doc__)
    parser.add_argument("--version", action="version", version=blasify.__version__)
    commands = parser.add_subparsers(required=True, dest="command")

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
        help="print a kernel as Python that calls the libraries",
        epilog="example: blasify rewrite gemm.cu n=512 a=n*n b=n*n c=n*n "
        "--grid n/16,n/16 --block 16,16",
    )
    lifting.add_argument("file", type=Path, metavar="FILE.cu")
    lifting.add_argument(
        "arguments",
        nargs="*",
        metavar="NAME=VALUE",
        help="each integer's value, and the number of elements behind each pointer",
    )
    lifting.add_argument("--kernel", help="its name; default: the only one in the file")
    lifting.add_argument("--grid", default="1", metavar="X,Y,Z")
    lifting.add_argument("--block", default="1", metavar="X,Y,Z")
    lifting.add_argument("--shared-mem", default="0", metavar="BYTES")
    lifting.add_argument("--device", choices=["cuda", "cpu"], help="default: a GPU if there is one")
    lifting.add_argument("--out", type=Path, metavar="FILE.py", help="default: standard output")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """0 if every result is right, 1 if one is wrong, and 2 if the command could not run."""
    arguments = _parser().parse_args(argv)
    try:
        if arguments.command == "info":
            return info.run()
        if arguments.command == "rewrite":
            from blasify.commands import rewrite

            return rewrite.run(arguments)
        if arguments.command == "verify":
            return verify.run(arguments.device)
        return bench.run(arguments.suites, arguments.out, arguments.skip)
    except (BlasifyError, OSError) as error:
        print(f"blasify: {error}", file=sys.stderr)
        return 2
