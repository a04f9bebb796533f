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
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """0 if every result is right, 1 if one is wrong, and 2 if the command could not run."""
    arguments = _parser().parse_args(argv)
    try:
        if arguments.command == "info":
            return info.run()
        if arguments.command == "verify":
            return verify.run(arguments.device)
        return bench.run(arguments.suites, arguments.out, arguments.skip)
    except (BlasifyError, OSError) as error:
        print(f"blasify: {error}", file=sys.stderr)
        return 2
