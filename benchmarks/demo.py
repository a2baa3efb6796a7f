"""The whole loop on phantoms: pretrain, start the real server, label what it offers, train, and compare."""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

import asfosda
from asfosda.cli.output import table
from asfosda.volumes.phantoms import CLASSES, write_phantoms
from asfosda.volumes.reading import read_volume
from benchmarks.annotator import evaluate_served_model, label_and_train
from benchmarks.harness import Server

KNOWN = CLASSES[:2]
POOL, LABELS = 24, 3
PRETRAIN_STEPS, STEPS = 400, 600


def run(out: Path) -> None:
    print(f"Making phantoms, and a source model that knows only {' and '.join(KNOWN)}.")
    target = write_phantoms(out / "target", "target", training=POOL, test=6)
    source = out / "source.safetensors"
    asfosda.pretrain(write_phantoms(out / "source", "source", training=12), source, labels=KNOWN, steps=PRETRAIN_STEPS)
    print(f"Starting the server on {POOL} scans from another scanner.")
    studies = shutil.copytree(target / "imagesTr", out / "studies")
    with Server(studies, source=source, labels=",".join(CLASSES), budget=LABELS, steps=STEPS) as server:
        before = evaluate_served_model(server, target, out / "before")
        label_and_train(server, target, LABELS)
        after = evaluate_served_model(server, target, out / "after")
    rows = [
        (name, "known" if name in KNOWN else "new", *(r["classes"][name]["dice"] for r in (before, after)))
        for name in CLASSES
    ]
    rows.append(("mean", "all", before["all"]["dice"], after["all"]["dice"]))
    print("", *table(("class", "group", "Dice before", "Dice after"), rows), sep="\n")
    draw_overlay(out, list(after["cases"])[:3])
    print(f"\nThe picture is {out / 'overlay.png'}. To go on with this campaign: .venv/bin/asfosda serve {studies}")
    print("Then open http://127.0.0.1:8000/asfosda/, or connect 3D Slicer to http://127.0.0.1:8000.")


def draw_overlay(out: Path, cases: list[str]) -> None:
    columns = {"Source model": "before", f"Adapted with {LABELS} labels": "after", "Truth": "target/labelsTs"}
    colours = ListedColormap([colormaps["tab10"](index) for index in range(len(CLASSES))])
    figure = Figure(figsize=(7.5, 2.6 * len(cases)), layout="constrained")
    for case, row in zip(cases, figure.subplots(len(cases), len(columns), squeeze=False), strict=True):
        scan = read_volume(out / "target/imagesTs" / f"{case}.nii.gz").array
        middle = scan.shape[2] // 2
        for axes, (title, folder) in zip(row, columns.items(), strict=True):
            mask = read_volume(out / folder / f"{case}.nii.gz").array[::-1, :, middle].T
            axes.imshow(scan[::-1, :, middle].T, cmap="gray", origin="lower")
            axes.imshow(np.ma.masked_equal(mask, 0), cmap=colours, vmin=1, vmax=len(CLASSES), alpha=0.6, origin="lower")
            axes.set(title=title if case == cases[0] else "", xticks=[], yticks=[])
    legend = [
        Patch(color=colours(i), label=name if name in KNOWN else f"{name} (new)") for i, name in enumerate(CLASSES)
    ]
    figure.legend(handles=legend, loc="outside lower center", ncols=len(CLASSES), frameon=False)
    figure.savefig(out / "overlay.png", dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("--out", type=Path, help="A new folder for the demo's files. Default: one under demo-output")
    folder = parser.parse_args().out
    if folder is None:
        Path("demo-output").mkdir(exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="run-", dir="demo-output"))
    elif folder.exists() and any(folder.iterdir()):
        parser.error(f"{folder} is not empty.")
    run(folder.resolve())
