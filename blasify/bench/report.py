"""Turns measured rows into text, Markdown tables and a chart."""

import itertools
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from blasify.bench.harness import Row

_CHARTED = {
    "triple loop": ("triple", "1024, 512, 256, 512"),
    "triple loop,\nfew outputs": ("triple", "64, 64, 32768, 64"),
    "pulse\ncompression,\n1024 samples": ("pulse", "256, 1024, 128"),
    "pulse\ncompression,\n4096 samples": ("pulse", "128, 4096, 64"),
    "power spectra\nof int16": ("transforms", "power spectra of I/Q int16, 32768 x 1024"),
    "range-Doppler\nmap": ("transforms", "range-Doppler map, 256 x 1024 x 128"),
    "13 x 5\nwindow sums": ("stencils", "13 x 5 window sums of [4096, 8192] by fused"),
    "running sums": ("scans", "cumsum, [4096, 16384] along 1"),
    "float32 GEMM": ("tccg", "12. ca,bc->ba a=7248 b=7240 c=7248"),
    "add": ("elementwise", "add int32 aligned"),
    "complex abs": ("elementwise", "abs complex64 aligned"),
}
_COLOURS = {
    "blasify": "#0072b2",
    "hand": "#d55e00",
    "cupy": "#009e73",
    "cupyx.ndimage": "#56b4e9",
    "torch": "#e69f00",
    "torch.compile": "#cc79a7",
    "jax.jit": "#999999",
}


def _cell(row: Row, name: str) -> str:
    if name not in row["us"]:
        return ""
    text = (
        f"{row['us'][name] / row['floor_us']:.2f}" if row["floor_us"] else f"{row['us'][name]:,.1f}"
    )
    return f"{text} WRONG" if name in row["wrong"] else text


def line(row: Row) -> str:
    unit = f"x floor of {row['floor_us']:,.0f} us" if row["floor_us"] else "us"
    cells = ", ".join(f"{name} {_cell(row, name)}" for name in row["us"])
    return f"{row['suite']} {row['name']} ({unit}): {cells} {row['note']}".rstrip()


def markdown(machine: Mapping[str, Any], rows: Sequence[Row]) -> str:
    versions = ", ".join(f"{name} {number}" for name, number in machine["versions"].items())
    lines = [
        "# Results of `blasify bench`",
        "",
        f"{machine.get('gpu', 'No GPU')}, {machine['cpu']}. {versions}.",
    ]
    if "gpu" in machine:
        lines.append(
            f"Floors use a copy at {machine['bytes_per_second'] / 1e12:.2f} TB/s and SGEMM at "
            f"{machine['flops'] / 1e12:.1f} TFLOP/s."
        )
    for suite, grouped in itertools.groupby(rows, lambda row: row["suite"]):
        lines += ["", f"## {suite}", "", *_table(list(grouped))]
    return "\n".join(lines) + "\n"


def _table(rows: list[Row]) -> list[str]:
    names = list(dict.fromkeys(name for row in rows for name in row["us"]))
    has_floor, has_notes = bool(rows[0]["floor_us"]), any(row["note"] for row in rows)
    table = [["case", *(["floor, us"] * has_floor), *names, *(["note"] * has_notes)]]
    table.append(["---"] * len(table[0]))
    for row in rows:
        floor = [f"{row['floor_us']:,.0f}"] if has_floor else []
        table.append(
            [
                f"`{row['name']}`",
                *floor,
                *(_cell(row, n) for n in names),
                *([row["note"]] * has_notes),
            ]
        )
    if has_floor and len(rows) > 1 and all(list(row["us"]) == names for row in rows):
        means = (
            statistics.geometric_mean(row["us"][n] / row["floor_us"] for row in rows) for n in names
        )
        table.append(
            ["geometric mean", "", *(f"{mean:.2f}" for mean in means), *([""] * has_notes)]
        )
    unit = "Time over the floor." if has_floor else "Microseconds for a call."
    return [unit, "", *(f"| {' | '.join(cells)} |" for cells in table)]


def chart(machine: Mapping[str, Any], rows: Sequence[Row], path: Path) -> str:
    """Returns what it did."""
    by_key = {(row["suite"], row["name"]): row for row in rows}
    shown = {label: by_key[key] for label, key in _CHARTED.items() if key in by_key}
    if not shown:
        return "No chart: it shows cases of other suites, such as triple and pulse."
    try:
        import matplotlib
        from matplotlib.figure import Figure
    except ModuleNotFoundError:
        return "No chart: run pip install matplotlib."
    figure = Figure(figsize=(14, 4), layout="constrained")
    present = [[name for name in _COLOURS if name in row["us"]] for row in shown.values()]
    axes, width = figure.subplots(), 0.9 / max(map(len, present))
    for name, colour in _COLOURS.items():
        bars = {
            place + (names.index(name) - (len(names) - 1) / 2) * width: row["us"][name]
            / row["floor_us"]
            for place, (row, names) in enumerate(zip(shown.values(), present, strict=True))
            if name in names
        }
        drawn = axes.bar(list(bars), list(bars.values()), width, color=colour, label=name)
        axes.bar_label(drawn, fmt="%.1f", fontsize=6.5)
    axes.axhline(1, color="black", linewidth=0.7, linestyle="--")
    axes.set_yscale("log")
    axes.set_yticks([0.5, 1, 2, 5, 10, 20], ["0.5", "1", "2", "5", "10", "20"])
    axes.minorticks_off()
    axes.margins(x=0.01)
    axes.set_xticks(range(len(shown)), list(shown))
    axes.set(ylabel="time / floor (lower is faster)", title=machine["gpu"], ylim=(0.4, None))
    axes.legend(ncols=2, frameon=False, loc="upper right")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "blasify"}):
        figure.savefig(path, metadata={"Date": None})
    return f"Drew {path}."
