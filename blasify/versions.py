"""The oldest release of each array library that works. pip does not see what is imported later."""

import re

from blasify.errors import MissingDependencyError

LEAST = {"numpy": (2, 1), "cupy": (14, 0), "torch": (2, 5)}


def require(library: str, version: str) -> None:
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < LEAST[library]:
        least = "{}.{}".format(*LEAST[library])
        raise MissingDependencyError(
            f"{library} {version} is installed, and blasify needs {least} or later; upgrade it"
        )
