"""Retraining schedules and the record of their runs.

A schedule that fires leaves a `waiting` run in the database. The server takes those up when it is free to train, so a
run is never lost to a restart, and firings that pile up become one run.
"""

import hashlib
from datetime import UTC, datetime
from typing import Any

from asfosda.campaign import duties, versions
from asfosda.campaign.label_index import final_labels
from asfosda.campaign.timing import Rule
from asfosda.errors import AsfosdaError, NotFoundError
from asfosda.store.database import now
from asfosda.store.workspace import Workspace

KEPT_SKIPPED_RUNS = 1000


def add(workspace: Workspace, rule: Rule, who: str) -> int:
    trigger = rule.trigger()
    first = trigger and trigger.get_next_fire_time(None, datetime.now(UTC))
    if trigger and not first:
        raise AsfosdaError(f"The cron expression {rule.cron!r} names no date that exists.")
    with workspace.db.transaction():
        document = rule.model_dump(exclude_defaults=True)
        sql = "INSERT INTO schedules (rule, next_run) VALUES (?, ?) RETURNING id"
        number = workspace.db.value(sql, document, first and first.isoformat())
        workspace.db.log(who, "schedule added", schedule=number, rule=document)
    return number


def listed(workspace: Workspace) -> list[dict[str, Any]]:
    rows = workspace.db.rows("SELECT * FROM schedules ORDER BY id")
    return [{"id": row["id"], **row["rule"], "next_run": row["next_run"]} for row in rows]


def get(workspace: Workspace, number: int) -> dict[str, Any]:
    for schedule in listed(workspace):
        if schedule["id"] == number:
            return schedule
    raise NotFoundError(f"There is no schedule {number}.")


def rules(workspace: Workspace) -> dict[int, Rule]:
    return {number: Rule(**rule) for number, rule in workspace.db.rows("SELECT id, rule FROM schedules")}


def remove(workspace: Workspace, number: int, who: str) -> None:
    """A run that has started goes on, and past runs stay on record."""
    with workspace.db.transaction():
        get(workspace, number)
        workspace.db.run("DELETE FROM schedules WHERE id = ?", number)
        workspace.db.log(who, "schedule removed", schedule=number)


def runs(workspace: Workspace, limit: int) -> list[dict[str, Any]]:
    sql = "SELECT id, schedule_id, time, outcome, reason, version FROM scheduled_runs ORDER BY id DESC LIMIT ?"
    return [dict(row) for row in workspace.db.rows(sql, limit)]


def fire(workspace: Workspace, number: int, next_run: datetime | None = None) -> None:
    db = workspace.db
    with db.transaction():
        db.run("UPDATE schedules SET next_run = ? WHERE id = ?", next_run and next_run.isoformat(), number)
        if not db.row("SELECT 1 FROM scheduled_runs WHERE schedule_id = ? AND outcome = 'waiting'", number):
            db.put("scheduled_runs", schedule_id=number, time=now(), outcome="waiting")


def take_due_run(workspace: Workspace) -> tuple[int, Rule] | None:
    """The id and rule of a run to start now. Waiting runs that have nothing to do are skipped, with the reason."""
    db, known = workspace.db, rules(workspace)
    waiting = "SELECT id, schedule_id FROM scheduled_runs WHERE outcome = 'waiting' ORDER BY id"
    if not any(rule.after_labels for rule in known.values()) and not db.row(waiting):
        return None
    labels, last = duties.digests(final_labels(workspace)), versions.latest(workspace, "trained")
    learned = last.labels if last else {}
    digest = hashlib.sha256(repr(labels).encode()).hexdigest()
    for number, rule in known.items():
        if rule.after_labels and len(labels.items() - learned.items()) >= rule.after_labels:
            # A run that failed or was stopped is not tried again on the very same labels.
            ended = "SELECT 1 FROM scheduled_runs WHERE schedule_id = ? AND labels = ? AND outcome != 'waiting'"
            if not db.row(ended, number, digest):
                fire(workspace, number)
    for run, number in db.rows(waiting):
        if number not in known:
            finish(workspace, run, "skipped", "The schedule was removed.")
        elif not labels:
            finish(workspace, run, "skipped", "There are no labels to train on.")
        elif last and labels == learned:
            finish(workspace, run, "skipped", f"No label was added, corrected or removed since version {last.version}.")
        else:
            db.run("UPDATE scheduled_runs SET outcome = 'running', labels = ? WHERE id = ?", digest, run)
            return run, known[number]
    return None


def finish(workspace: Workspace, run: int, outcome: str, reason: str | None, version: int | None = None) -> None:
    db = workspace.db
    db.run("UPDATE scheduled_runs SET outcome = ?, reason = ?, version = ? WHERE id = ?", outcome, reason, version, run)
    db.run("DELETE FROM scheduled_runs WHERE outcome = 'skipped' AND id <= ?", run - KEPT_SKIPPED_RUNS)


def requeue_interrupted(workspace: Workspace) -> None:
    """For a server that starts: runs that the last one left unfinished wait again."""
    workspace.db.run("UPDATE scheduled_runs SET outcome = 'waiting' WHERE outcome = 'running'")
