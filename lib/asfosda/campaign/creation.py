"""Starting a campaign, opening it again and changing its settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock

from asfosda.campaign import cases, measures, versions
from asfosda.campaign.pacs import series
from asfosda.errors import AsfosdaError, NotFoundError
from asfosda.store import files
from asfosda.store.classes import numbered, values_in
from asfosda.store.settings import Settings, validated
from asfosda.store.workspace import DATABASE_FILE, Workspace, locate, point_to

FOUNDATION = ("mapping", "orientation", "seed")
"""With the source and the order of the classes, what labels, models and picks depend on."""


def open_workspace(studies: Path, folder: Path | None) -> Workspace:
    folder = locate(studies, folder)
    if (folder / DATABASE_FILE).is_file():
        workspace = Workspace(studies, folder)
        if workspace.db.get("settings"):
            return workspace
    raise NotFoundError(
        f"There is no campaign in {folder}. Start one with: asfosda init STUDIES --source MODEL --labels a,b,c"
    )


def set_up(studies: Path, folder: Path | None, options: Mapping[str, Any], who: str, url: str | None) -> Workspace:
    """Start a campaign or, if there is one, apply `options` to it. Everything is checked before anything is stored.

    With the `url` of a PACS, `studies` is the folder that mirrors it.
    """
    if url:
        studies.mkdir(mode=0o770, parents=True, exist_ok=True)
    workspace = _set_up(studies, folder, options, who, url)
    if url and url != series.address(workspace):
        workspace.db.set(series.ADDRESS, url)
    return workspace


def _set_up(studies: Path, folder: Path | None, options: Mapping[str, Any], who: str, url: str | None) -> Workspace:
    from asfosda.models.hardware import find_hardware

    located = locate(studies, folder)
    try:
        workspace = open_workspace(studies, folder)
    except NotFoundError:
        workspace = None
    settings = validated(Settings, {**(workspace.settings.model_dump() if workspace else {}), **options})
    if settings.has_source:
        settings = settings.model_copy(update={"source": str(Path(settings.source).expanduser().absolute())})
    find_hardware(settings.device)
    _check_pacs(workspace, settings, url)
    if workspace is None:
        return _found(studies, located, settings, who, outside=folder is not None)
    conflict = _conflict(workspace, settings, source_given="source" in options)
    if conflict is None:
        _change(workspace, settings, who)
    elif _has_begun(workspace):
        raise AsfosdaError(f"{conflict} Leave that setting out, or start another campaign with another workspace.")
    else:
        _found(studies, located, settings, who, outside=False)
    return workspace


def _check_pacs(workspace: Workspace | None, settings: Settings, url: str | None) -> None:
    known = workspace and series.address(workspace)
    if url and workspace and not known and workspace.db.row("SELECT 1 FROM cases"):
        raise AsfosdaError(f"The campaign in {workspace.folder} is on a folder. Give the PACS a workspace of its own.")
    if url or known:
        from asfosda.campaign.pacs import cohort

        series.refuse_unfit_names(settings.labels)
        cohort.search_filters(settings)
        if settings.series:
            cohort.listed_uids(settings.series)
    elif settings.filter or settings.series:
        raise AsfosdaError("The settings 'filter' and 'series' choose from a PACS, and this campaign is on a folder.")


def _found(studies: Path, folder: Path, settings: Settings, who: str, *, outside: bool) -> Workspace:
    """Store the settings and the source as version 0, in place of any that no label depends on yet."""
    from asfosda.campaign.sources import fingerprint, fit_to_campaign
    from asfosda.models.importers import import_source
    from asfosda.models.model import save_model

    state: dict[str, Any] = {"settings": settings.model_dump(), "scored_version": None, measures.KEY: None}
    state |= {"channels": 1, "source_fingerprint": None, "source_note": None}
    model = import_source(Path(settings.source)) if settings.has_source else None
    if model:
        state |= {"channels": model.card.inputs, "source_fingerprint": fingerprint(model)}
        state["source_note"] = fit_to_campaign(model, settings, studies)
    try:
        folder.mkdir(mode=0o770, parents=True, exist_ok=True)
        if outside:
            point_to(studies, folder)
    except OSError as error:
        raise AsfosdaError(
            f"{error.filename} cannot be written: {error.strerror}. The workspace and the labels need write access."
        ) from error
    with FileLock(folder / "setup.lock"), files.staged(folder / "source") as file:
        workspace = Workspace(studies, folder)
        db, record = workspace.db, versions.Version(kind="source", finds=())
        if model and model.card.source:
            save_model(model, file)
            record = versions.Version(
                kind="source", finds=model.card.source_classes, source=model.card.source.model_dump()
            )
        with db.transaction():
            for table in ("versions", "scores", "measures", "queue"):
                db.run(f"DELETE FROM {table}")
            for key, value in state.items():
                db.set(key, value)
            cases.start_over(workspace)
            versions.publish(workspace, file if model else None, record, who)
    return workspace


def _has_begun(workspace: Workspace) -> bool:
    has_labels = workspace.db.row("SELECT 1 FROM labels WHERE problem IS NULL OR digest IS NOT NULL") is not None
    return has_labels or workspace.db.value("SELECT max(version) FROM versions") > 0


def _conflict(workspace: Workspace, new: Settings, *, source_given: bool) -> str | None:
    """How `new` departs from what the campaign is founded on, if it does."""
    old = workspace.settings
    if source_given and not _is_same_source(workspace, new):
        return f"{new.source} differs from the source model that this campaign started from."
    if values_in(new.labels, old.labels) != list(range(1, len(old.labels) + 1)):
        return (
            f"The setting 'labels' is {','.join(new.labels)}, but this campaign's classes are {numbered(old.labels)}. "
            "Stored labels depend on that order, so classes can only be added at the end."
        )
    for name in FOUNDATION:
        if getattr(new, name) != getattr(old, name):
            return f"The setting {name!r} is {getattr(new, name)}, but this campaign started with {getattr(old, name)}."
    return None


def _is_same_source(workspace: Workspace, new: Settings) -> bool:
    """The workspace has its own copy, so the original may be gone."""
    from asfosda.campaign.sources import fingerprint
    from asfosda.models.importers import import_source

    stored = workspace.db.get("source_fingerprint")
    if not new.has_source or stored is None:
        return not new.has_source and stored is None
    if new.source == workspace.settings.source and not Path(new.source).exists():
        return True
    return fingerprint(import_source(Path(new.source))) == stored


def _change(workspace: Workspace, new: Settings, who: str) -> None:
    from asfosda.models.matching import refuse_near_misses

    old = workspace.settings
    new = new.model_copy(update={"labels": old.labels + new.labels[len(old.labels) :]})
    if new.labels != old.labels:
        refuse_near_misses(new.labels, versions.get_version(workspace, 0).finds, settled=True)
    if changes := {key: value for key, value in new.model_dump().items() if value != getattr(old, key)}:
        with workspace.db.transaction():
            workspace.db.set("settings", new.model_dump())
            if "recipe" in changes:
                workspace.db.run("DELETE FROM scores")
                workspace.db.set("scored_version", None)
            if changes.keys() & {"budget", "candidates", "recipe"}:
                workspace.db.run("DELETE FROM queue")
            if "labels" in changes:  # A label that was refused for an unknown class may fit now.
                workspace.db.run("UPDATE labels SET stamp = '' WHERE problem IS NOT NULL")
                workspace.db.run("DELETE FROM segs WHERE problem IS NOT NULL")
            workspace.db.log(who, "settings changed", **changes)
