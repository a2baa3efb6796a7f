"""Model versions. Version 0 is the source model, and a published version never changes."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from asfosda.errors import NotFoundError
from asfosda.store import files
from asfosda.store.database import now
from asfosda.store.workspace import Workspace

Kind = Literal["source", "warmup", "trained"]


class Version(BaseModel):
    version: int = 0
    kind: Kind
    created: str = ""
    sha256: str = ""
    finds: tuple[str, ...]
    """The source model's classes, and the new ones that this model finds in its own training labels."""
    taught: tuple[str, ...] = ()
    """The classes in its training labels."""
    labels: dict[str, str] = {}
    """The digest of each training label, by case id."""
    source: dict[str, Any] | None = None
    """Of version 0: the source model's kind, name, hash and licence."""
    parent: int | None = None
    """The version that training started from."""
    steps: int = 0
    pseudo_labeled: int = 0
    processes: int = 1
    seed: int | None = None
    settings: dict[str, Any] = {}
    test_dice: dict[str, float | None] | None = None
    """Mean Dice by class on the test cases."""
    held_back: str | None = None
    """Why it was not served when it was made."""


def get_version(workspace: Workspace, number: int) -> Version:
    record = (
        workspace.db.value("SELECT record FROM versions WHERE version = ?", number) if 0 <= number < 2**63 else None
    )
    if record is None:
        raise NotFoundError(f"There is no model version {number}. List them with `asfosda versions`.")
    return Version.model_validate(record)


def served_number(workspace: Workspace) -> int:
    return workspace.db.get("served")


def served(workspace: Workspace) -> Version:
    return get_version(workspace, served_number(workspace))


def latest(workspace: Workspace, kind: Kind) -> Version | None:
    record = workspace.db.value(
        "SELECT record FROM versions WHERE json_extract(record, '$.kind') = ? ORDER BY version DESC LIMIT 1", kind
    )
    return record and Version.model_validate(record)


def list_versions(workspace: Workspace) -> list[dict[str, Any]]:
    current = served_number(workspace)
    return [
        record | {"served": number == current, "available": _is_available(workspace, number)}
        for number, record in workspace.db.rows("SELECT version, record FROM versions ORDER BY version")
    ]


def _is_available(workspace: Workspace, number: int) -> bool:
    return workspace.has_model(number) and workspace.model_file(number).exists()


def publish(workspace: Workspace, model_file: Path | None, record: Version, who: str) -> Version:
    """Make a model file the next version, and serve it unless it is held back. Callers hold the training lock.

    The file is in place before the database names it, so a crash in between leaves the earlier model served.
    """
    db = workspace.db
    number = db.value("SELECT coalesce(max(version) + 1, 0) FROM versions")
    if model_file:
        files.copy(model_file, workspace.model_file(number))
    digest = files.digest(model_file) if model_file else ""
    record = record.model_copy(update={"version": number, "created": now(), "sha256": digest})
    with db.transaction():
        db.put("versions", version=number, record=record.model_dump())
        if not record.held_back:
            db.set("served", number)
        db.log(who, "model held back" if record.held_back else "model published", version=number, kind=record.kind)
    return record


def roll_back(workspace: Workspace, number: int | None, who: str) -> Version:
    """Serve version `number`, or else the nearest earlier one that was served and is still on disk."""
    with workspace.db.transaction():
        current = served_number(workspace)
        if number is None:
            usable = [v["version"] for v in list_versions(workspace) if v["available"] and not v["held_back"]]
            number = max((earlier for earlier in usable if earlier < current), default=None)
            if number is None:
                raise NotFoundError(f"There is no version before {current} to roll back to.")
        version = get_version(workspace, number)
        if not _is_available(workspace, number):
            cause = "was deleted under the setting keep_versions" if number else "does not exist: the source is 'none'"
            raise NotFoundError(f"The file of version {number} {cause}.")
        workspace.db.set("served", number)
        workspace.db.log(who, "model rolled back", version=number, previous=current)
    return version


def prune(workspace: Workspace) -> None:
    """Delete the files of old versions. The source, the served version and the latest warm-up always stay."""
    with workspace.db.transaction():
        warmup = latest(workspace, "warmup")
        needed = {0, served_number(workspace), warmup.version if warmup else 0}
        numbers = workspace.db.column("SELECT version FROM versions ORDER BY version DESC")
        for number in set(numbers[workspace.settings.keep_versions :]) - needed:
            workspace.model_file(number).unlink(missing_ok=True)
