"""Handing a campaign's model to others, as our model file or as a MONAI bundle."""

import shutil
import tempfile
from pathlib import Path

from asfosda.campaign import versions
from asfosda.campaign.loading import load_version
from asfosda.errors import AsfosdaError
from asfosda.inference.bundling import write_bundle
from asfosda.models.head import grow_head
from asfosda.models.model import save_model
from asfosda.store.files import STAGING_PREFIX
from asfosda.store.workspace import Workspace

FORMATS = ("model", "bundle")


def export(workspace: Workspace, out: Path, *, version: int | None, kind: str | None) -> Path:
    """A name with `.safetensors` gives the model file, `.zip` a zipped bundle, and any other a bundle folder."""
    if kind not in (None, *FORMATS):
        raise AsfosdaError(f"The format cannot be {kind!r}. Give {' or '.join(FORMATS)}.")
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise AsfosdaError(f"{out} exists. Give a new name for the export.")
    number = versions.served_number(workspace) if version is None else versions.get_version(workspace, version).version
    model = grow_head(load_version(workspace, number), workspace.settings.labels)
    if kind == "model" or (kind is None and out.suffix.lower() == ".safetensors"):
        save_model(model, out)
        return out
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=out.parent) as staging:
        is_zip = out.suffix.lower() == ".zip"
        made = Path(staging) / "bundle" / (out.stem if is_zip else out.absolute().name)
        write_bundle(model, made, made.name)
        if is_zip:
            made = Path(shutil.make_archive(f"{staging}/archive", "zip", made.parent))
        made.replace(out)
    return out
