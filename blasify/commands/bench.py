"""`blasify bench`: runs suites, prints them, and writes the table, the JSON and the chart."""

import importlib
import json
import os
from collections.abc import Sequence
from pathlib import Path

from blasify.backends import why_no_gpu
from blasify.bench import SUITES
from blasify.errors import ArgumentError, BlasifyError


def run(names: Sequence[str], folder: Path, skipped: Sequence[str]) -> int:
    from blasify.bench import harness, report

    if unknown := [name for name in names if name not in SUITES]:
        raise ArgumentError(f"there is no suite {unknown[0]!r}; choose from {', '.join(SUITES)}")
    reason = None if list(names) == ["cpu"] else why_no_gpu()
    if reason and names:
        raise BlasifyError(f"{reason}. Only the suite 'cpu' runs without one")
    if reason:
        print(f"Running only the CPU suite: {reason}.")
    names = names or (["cpu"] if reason else list(SUITES))
    folder.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

    machine = harness.describe_machine(on_gpu=list(names) != ["cpu"])
    rows = []
    for name in names:
        module, function = SUITES[name].split(".")
        for case in getattr(importlib.import_module(f"blasify.bench.{module}"), function)():
            rows.append(harness.measure(name, case, machine, skipped))
            print(report.line(rows[-1]), flush=True)
        results = {"machine": machine, "rows": rows}
        (folder / "results.json").write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")
    (folder / "results.md").write_text(report.markdown(machine, rows), encoding="utf-8")
    print(report.chart(machine, rows, folder / "chart.svg"))
    wrong = [f"{name} on {row['name']}" for row in rows for name in row["wrong"]]
    print(
        f"Wrote {folder}. " + (f"WRONG: {'; '.join(wrong)}" if wrong else "Every result is right.")
    )
    return 1 if wrong else 0
