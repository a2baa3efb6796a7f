"""Commands for looking after a campaign: its cases, versions, history, keys and backups."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from asfosda.cli.options import Case, Complete, Draft, Json, Studies, Workspace, open_campaign
from asfosda.cli.output import report, stored_line, table

commands = Typer()
cases = Typer(help="Skip, exclude, reopen or mark a case.")
access = Typer(help="Manage the keys of people on other machines.")
commands.add_typer(cases, name="case")
commands.add_typer(access, name="access")

Person = Annotated[str, Argument(metavar="NAME", help="The name that the history shows.")]


@cases.command()
def skip(studies: Studies, case: Case, workspace: Workspace = None) -> None:
    """End a case's lease and send it to the back of the queue."""
    open_campaign(studies, workspace).skip(case)


@cases.command("reopen", help="Offer a labelled case next, with its saved label.")
@cases.command("front", help="Offer a case next.")
def put_first(studies: Studies, case: Case, workspace: Workspace = None) -> None:
    open_campaign(studies, workspace).put_first(case)


@cases.command()
def exclude(studies: Studies, case: Case, reason: Annotated[str, Option()], workspace: Workspace = None) -> None:
    """Stop offering, scoring and training on a case."""
    open_campaign(studies, workspace).exclude(case, reason)


@cases.command("test")
def set_aside(studies: Studies, case: Case, workspace: Workspace = None) -> None:
    """Make a case a test case, which nothing trains on."""
    open_campaign(studies, workspace).set_aside(case)


@cases.command()
def include(studies: Studies, case: Case, workspace: Workspace = None) -> None:
    """Return an excluded case or a test case to ordinary use."""
    open_campaign(studies, workspace).include(case)


@cases.command()
def mark(
    studies: Studies, case: Case, draft: Draft = False, complete: Complete = None, workspace: Workspace = None
) -> None:
    """Make a saved label a draft, final for some classes, or final for all."""
    stored = open_campaign(studies, workspace).mark(case, draft=draft, complete=complete)
    report(stored, [stored_line(stored)], as_json=False)


@cases.command()
def unlabel(studies: Studies, case: Case, workspace: Workspace = None) -> None:
    """Remove a case's final label. A copy stays in the workspace."""
    open_campaign(studies, workspace).remove_label(case)


@commands.command()
def versions(studies: Studies, workspace: Workspace = None, as_json: Json = False) -> None:
    """List the model versions."""
    listed = open_campaign(studies, workspace).versions()
    rows = [(v["version"], v["kind"], v["created"], len(v["labels"]), v["steps"], _state(v)) for v in listed]
    report(listed, table(("version", "kind", "created", "labels", "steps", "state"), rows), as_json=as_json)


def _state(version: dict[str, object]) -> str:
    if version["served"]:
        return "served"
    if not version["available"]:
        return "file deleted"
    return f"held back: {version['held_back']}" if version["held_back"] else ""


@commands.command()
def rollback(
    studies: Studies,
    version: Annotated[
        int | None, Argument(metavar="[VERSION]", help="Default: the one before the served one.")
    ] = None,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Serve another model version."""
    served = open_campaign(studies, workspace).roll_back(version)
    report(served, f"Version {served['version']} is now served.", as_json=as_json)


@commands.command()
def history(
    studies: Studies,
    case: Annotated[str | None, Option(help="Only this case.")] = None,
    limit: Annotated[int, Option(min=1)] = 100,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Show who changed what, newest first."""
    events = open_campaign(studies, workspace).history(case=case, limit=limit)
    rows = [
        (e["time"], e["who"], e["action"], e["case_id"], json.dumps(e["detail"]) if e["detail"] else "") for e in events
    ]
    report(events, table(("time", "who", "action", "case", "detail"), rows), as_json=as_json)


@commands.command()
def backup(
    studies: Studies,
    out: Annotated[Path, Option(help="A new folder. It will open as a studies folder.")],
    scans: Annotated[bool, Option(help="Copy the scans too.")] = True,
    workspace: Workspace = None,
) -> None:
    """Copy a campaign, even while its server runs."""
    print(f"Wrote {open_campaign(studies, workspace).back_up(out, scans=scans)}.")


@access.command()
def grant(studies: Studies, name: Person, workspace: Workspace = None, as_json: Json = False) -> None:
    """Make a personal key. It is shown only once."""
    key = open_campaign(studies, workspace).grant_access(name)
    lines = [f"The server URL for {name}, shown only now:", f"http://HOST:PORT/key/{key}"]
    report({"name": name, "key": key, "prefix": f"/key/{key}"}, lines, as_json=as_json)


@access.command()
def revoke(studies: Studies, name: Person, workspace: Workspace = None) -> None:
    """End a key, at once."""
    open_campaign(studies, workspace).revoke_access(name)


@access.command("list")
def list_holders(studies: Studies, workspace: Workspace = None, as_json: Json = False) -> None:
    """List who has a key."""
    holders = open_campaign(studies, workspace).key_holders()
    report(holders, table(("name", "created"), [list(holder.values()) for holder in holders]), as_json=as_json)
