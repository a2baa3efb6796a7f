"""The report's pictures, as PNG data for a page that loads nothing else."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from asfosda.study.results import Result

Rows = Sequence[dict[str, Any]]
PICTURES_PER_ROW = 6


def _encoded(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return base64.b64encode(buffer.getvalue()).decode()


def curves(lines: dict[str, list[tuple[float, float]]], across: str, ceiling: float | None = None) -> str:
    """Dice against `across`, for each name in `lines`."""
    figure = Figure((5.2, 3.4), layout="constrained")
    axes = figure.subplots()
    for name, points in lines.items():
        axes.plot(*zip(*sorted(points), strict=True), marker="o", label=name)
    if ceiling is not None:
        axes.axhline(ceiling, color="grey", linestyle="--", label="all labels")
    axes.set(xlabel=across, ylabel="Dice")
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")
    return _encoded(figure)


def dots(values: dict[str, float]) -> str:
    figure = Figure((5.2, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.plot(list(values), list(values.values()), "o")
    axes.set(xlabel="Uncertainty measure", ylabel="Dice")
    axes.grid(alpha=0.3)
    return _encoded(figure)


def overlays(case: str, runs: Sequence[Result]) -> str:
    """One slice of a test case, with the truth and with each run's prediction."""
    classes = list(runs[0].test["classes"])
    palette = colormaps["tab10" if len(classes) <= 10 else "tab20"]
    colours = np.array([(0, 0, 0, 0), *(palette(index % palette.N, alpha=0.55) for index in range(len(classes)))])
    stored = [np.load(io.BytesIO(base64.b64decode(run.slices[case]))) for run in runs]
    (grey, truth, _), aspect = stored[0]["planes"], float(stored[0]["aspect"])
    masks = {"scan": 0 * truth, "truth": truth} | {r.method: s["planes"][2] for r, s in zip(runs, stored, strict=True)}
    rows, height = -(-len(masks) // PICTURES_PER_ROW), np.clip(1.8 * aspect * grey.shape[0] / grey.shape[1], 0.8, 3)
    figure = Figure((11, rows * (height + 0.3) + 0.3 * (1 + len(classes) // 6)), layout="constrained")
    for place, (title, mask) in enumerate(masks.items(), start=1):
        axes = figure.add_subplot(rows, PICTURES_PER_ROW, place)
        axes.imshow(grey, cmap="gray", vmin=0, vmax=255, aspect=aspect)
        axes.imshow(colours[mask], aspect=aspect, interpolation="nearest")
        axes.set_title(title, fontsize="medium")
        axes.set_axis_off()
    handles = [Patch(color=colour) for colour in colours[1:]]
    legend = figure.legend(
        handles, [f" {name}" for name in classes], loc="outside lower center", ncols=6, frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return _encoded(figure)
