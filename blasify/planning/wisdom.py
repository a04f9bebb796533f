"""Remembers which plan won when a problem was tuned.

An entry is JSON: the format, the library versions, and a fingerprint of the winning steps. It
holds no plan, and can only choose among those that the routes propose, so a stale or foreign entry
can never give a wrong result.
"""

import hashlib
import json
import os

from blasify import disk
from blasify.backends import Device
from blasify.problems.problem import Problem
from blasify.steps import Plan

FORMAT = 1


def _key(problem: Problem, device: Device) -> str:
    return f"{device.target.name}\n{problem!r}"


def _fingerprint(plan: Plan) -> str:
    return hashlib.sha256(repr(plan.steps).encode()).hexdigest()


def _entries(problem: Problem, device: Device) -> dict[str, str]:
    """Winners by the terms of the search that they won."""
    try:
        entry = json.loads(disk.read("wisdom", _key(problem, device)) or b"")
        if entry["format"] == FORMAT and entry["versions"] == device.versions():
            return dict(entry["winners"])
    except (ValueError, KeyError, TypeError):
        pass
    return {}


def knows(problem: Problem, device: Device, terms: str) -> bool:
    """Whether a winner is stored. Where nothing has ever been tuned, no key is made."""
    return os.access(f"{disk.folder()}/wisdom", os.F_OK) and terms in _entries(problem, device)


def recall(problem: Problem, device: Device, terms: str, plans: list[Plan]) -> Plan | None:
    winner = _entries(problem, device).get(terms)
    return next((plan for plan in plans if _fingerprint(plan) == winner), None) if winner else None


def remember(problem: Problem, device: Device, terms: str, plan: Plan) -> None:
    winners = {**_entries(problem, device), terms: _fingerprint(plan)}
    entry = {"format": FORMAT, "versions": device.versions(), "winners": winners}
    disk.write("wisdom", _key(problem, device), json.dumps(entry).encode())
