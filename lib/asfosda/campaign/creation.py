"""Starting a campaign, opening it again and changing its settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock

from asfosda.campaign import versions
from asfosda.errors import AsfosdaError, NotFoundError
from asfosda.store import files
from asfosda.store.classes import numbered, values_in
from asfosda.store.settings import Settings, validated
from asfosda.store.workspace import DATABASE_FILE, Workspace, locate, point_to


def open_workspace(studies: Path, folder: Path | None) -> Workspace:
    folder = locate(studies, folder)
    if (folder / DATABASE_FILE).is_file():
        workspace = Workspace(studies, folder)
        if workspace.db.get("settings"):
            return workspace
    raise NotFoundError(
        f"There is no campaign in {folder}. Start one with: asfosda init STUDIES --source MODEL --labels a,b,c"
    )


def set_up(studies: Path, folder: Path | None, options: Mapping[str, Any], who: str) -> Workspace:
    """Start a campaign or, if there is one, apply `options` to it. Everything is checked before anything is stored."""
    from asfosda.models.hardware import find_hardware
    from asfosda.models.model import load_model

    located = locate(studies, folder)
    try:
        workspace = open_workspace(studies, folder)
    except NotFoundError:
        workspace = None
    settings = validated(Settings, {**(workspace.settings.model_dump() if workspace else {}), **options})
    find_hardware(settings.device)
    source = Path(settings.source).expanduser()
    if workspace:
        _change(workspace, settings, source if "source" in options else None, who)
        return workspace
    record = versions.Version(kind="source", finds=load_model(source).card.classes)
    try:
        located.mkdir(parents=True, exist_ok=True)
        if folder is not None:
            point_to(studies, located)
    except OSError as error:
        raise AsfosdaError(
            f"{error.filename} cannot be written: {error.strerror}. The workspace and the labels need write access."
        ) from error
    with FileLock(located / "setup.lock"):
        workspace = Workspace(studies, located)
        with workspace.db.transaction():
            if workspace.db.get("settings") is None:
                workspace.db.set("settings", settings.model_dump())
                versions.publish(workspace, source, record, who)
    return workspace


def _change(workspace: Workspace, new: Settings, source: Path | None, who: str) -> None:
    old = workspace.settings
    if source is not None and not source.is_file() and new.source != old.source:
        raise NotFoundError(f"The model file {source} does not exist.")
    if source is not None and source.is_file() and files.digest(source) != versions.get_version(workspace, 0).sha256:
        raise AsfosdaError(
            f"{source} is not the source model that this campaign started from. "
            "Leave the setting 'source' out, or start another campaign with another workspace."
        )
    if values_in(new.labels, old.labels) != list(range(1, len(old.labels) + 1)):
        raise AsfosdaError(
            f"The setting 'labels' is {','.join(new.labels)}, but this campaign's classes are {numbered(old.labels)}. "
            "Stored labels depend on that order, so classes can only be added at the end."
        )
    if new.seed != old.seed:
        raise AsfosdaError(
            f"The setting 'seed' is {new.seed}, but this campaign started with {old.seed}. Leave it out."
        )
    new = new.model_copy(update={"labels": old.labels + new.labels[len(old.labels) :]})
    if changes := {key: value for key, value in new.model_dump().items() if value != getattr(old, key)}:
        with workspace.db.transaction():
            workspace.db.set("settings", new.model_dump())
            if "budget" in changes:
                workspace.db.run("DELETE FROM queue")
            if "labels" in changes:  # A label that was refused for an unknown class may fit now.
                workspace.db.run("UPDATE labels SET stamp = '' WHERE problem IS NOT NULL")
            workspace.db.log(who, "settings changed", **changes)
