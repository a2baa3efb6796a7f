"""Commands that make, run and measure a model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import asfosda
from asfosda.cli.options import Device, Json, Orientation, Preset, Seed, Steps, Studies, Workspace, given, open_campaign
from asfosda.cli.output import report, table
lazy from asfosda.store.workspace import DEFAULT_FOLDER

commands = Typer()


@commands.command()
def pretrain(
    dataset: Annotated[Path, Argument(metavar="DATASET", help="A folder with dataset.json, imagesTr and labelsTr.")],
    out: Annotated[Path, Option(help="The model file to write.")],
    labels: Annotated[str | None, Option(help="The classes to learn, as a,b. Default: all")] = None,
    network: Annotated[str | None, Option(help="unet or swin_unetr. Default: unet")] = None,
    patch_voxels: Annotated[
        int | None, Option(help="Fewer give a coarser, faster model. Default: planned from the hardware.")
    ] = None,
    steps: Steps = None,
    seed: Seed = None,
    preset: Preset = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Train a source model on a labelled data set."""
    options = given(network=network, patch_voxels=patch_voxels, steps=steps, seed=seed, preset=preset, device=device)
    path = asfosda.pretrain(dataset, out, labels=labels, **options)
    report({"model": str(path)}, [f"Wrote {path}."], as_json=as_json)


@commands.command()
def segment(
    model: Annotated[Path, Argument(metavar="MODEL_OR_STUDIES", help="Any source model, or a campaign's folder.")],
    images: Annotated[list[Path], Argument(metavar="IMAGE...", help="Scans, or folders of scans.")],
    out: Annotated[Path, Option(help="The folder for the masks.")],
    orientation: Orientation = None,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Write a mask for each scan, on the scan's own grid."""
    if not workspace and not (model / DEFAULT_FOLDER).exists():
        masks = asfosda.segment(model, images, out, **given(orientation=orientation))
    elif orientation:
        raise asfosda.AsfosdaError("--orientation goes with a model. A campaign has its own setting.")
    else:
        masks = open_campaign(model, workspace).segment(images, out)
    report([str(mask) for mask in masks], [f"Wrote {len(masks)} masks to {out}."], as_json=as_json)


@commands.command()
def export(
    studies: Studies,
    out: Annotated[Path, Option(help="NAME.safetensors for our model file; a folder or NAME.zip for a MONAI bundle.")],
    format: Annotated[str | None, Option(help="model or bundle. Default: by the name")] = None,
    version: Annotated[int | None, Option(help="Default: the served one")] = None,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Write the model for use elsewhere, with its source's hash and licence."""
    path = open_campaign(studies, workspace).export(out, version=version, format=format)
    report({"path": str(path)}, [f"Wrote {path}."], as_json=as_json)


@commands.command()
def evaluate(
    predictions: Annotated[Path, Argument(metavar="PREDICTIONS", help="A folder of masks, or one mask.")],
    truth: Annotated[Path, Argument(metavar="TRUTH", help="The true labels, under the same names.")],
    labels: Annotated[str | None, Option(help="The classes of values 1..n, for files that do not name them.")] = None,
    known: Annotated[str | None, Option(help="The source model's classes, for masks that do not name them.")] = None,
    as_json: Json = False,
) -> None:
    """Measure Dice and 95HD for each class, known and new apart."""
    result = asfosda.evaluate(predictions, truth, labels=labels, known=known)
    rows = [
        *(
            (name, group, *result["classes"][name].values())
            for group in ("known", "new")
            for name in result[group]["classes"]
        ),
        *(("mean", group, result[group]["dice"], result[group]["hd95"], "", "") for group in ("known", "new", "all")),
    ]
    lines = table(("class", "group", "Dice", "95HD mm", "missed", "false positive"), rows)
    report(result, [*lines, f"Cases: {len(result['cases'])}"], as_json=as_json)
