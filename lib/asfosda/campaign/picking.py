"""The queue of cases to label, from stored scores. Nothing here needs torch."""

import itertools
import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing

from asfosda.campaign import measures, rounds, versions
from asfosda.campaign.cases import get_case
from asfosda.campaign.pacs.series import address, patient_of
from asfosda.errors import AsfosdaError
from asfosda.query.baselines import BASELINES
from asfosda.query.pool import Pick
from asfosda.query.strategies import UNIFORM, resolve
from asfosda.store.classes import without
from asfosda.store.workspace import Workspace


def next_cases(workspace: Workspace, count: int, strategy: str, *, lease_to: str | None = None) -> list[Pick]:
    """The best `count` cases that nobody holds. With `lease_to`, they are held until submitted, skipped or expired."""
    if count < 1:
        raise AsfosdaError(f"The number of cases must be at least 1, not {count}.")
    db, count = workspace.db, min(count, 2**31)
    with db.transaction():
        with closing(_in_order(workspace, resolve(strategy), count)) as ordered:
            picks = list(itertools.islice(ordered, count))
        if lease_to is not None:
            until = time.time() + 3600 * workspace.settings.lease_hours
            for pick in picks:
                db.run("UPDATE cases SET leased_until = ? WHERE id = ?", until, pick.id)
                db.log(lease_to, "case leased", pick.id, strategy=strategy, reason=pick.reason)
    return picks


def _in_order(workspace: Workspace, strategy: str, count: int) -> Generator[Pick]:
    """Free cases, best first. One that follows another of its patient waits a turn, unless a person put it first."""
    db, moment = workspace.db, time.time()
    last_offered = (
        "SELECT case_id FROM history WHERE action IN ('case leased', 'label submitted') ORDER BY id DESC LIMIT 1"
    )
    previous = patient_of(workspace, db.value(last_offered)) if address(workspace) else None
    seen, waiting = set[str](), deque[Pick]()
    front = "SELECT id, labeled FROM scans WHERE place != 0 AND place > 0 AND leased_until < ? ORDER BY place DESC"
    for case_id, labeled in db.rows(front, moment):
        seen.add(case_id)
        previous = patient_of(workspace, case_id)
        yield Pick(case_id, "Reopened, with its saved label." if labeled else "Put at the front of the queue.")
    for pick in _ranked(workspace, strategy, moment, count):
        if pick.id in seen:
            continue
        seen.add(pick.id)
        if (patient := patient_of(workspace, pick.id)) is not None and patient == previous:
            waiting.append(pick)
            continue
        yield pick
        if waiting:  # They are all of the patient before.
            yield waiting.popleft()
        else:
            previous = patient
    yield from waiting


def _ranked(workspace: Workspace, strategy: str, moment: float, count: int) -> Iterator[Pick]:
    """A case may come twice."""
    db = workspace.db
    has_labels = db.row("SELECT 1 FROM labels JOIN scans ON id = case_id WHERE labeled AND NOT test") is not None
    if not has_labels:
        seed = db.row("SELECT id, leased_until FROM pool WHERE place = 0 ORDER BY lot LIMIT 1")
        if seed and seed["leased_until"] < moment:
            yield Pick(seed["id"], "The seed case, drawn at random. Its label shows the model the new classes.")
    if strategy != UNIFORM:
        yield from _by_scores(workspace, strategy, moment, count)
    if strategy == UNIFORM:
        reason = "Drawn at random."
    elif has_labels and strategy in BASELINES:
        reason = f"Drawn at random, because the pool has not been measured for {strategy} yet."
    elif has_labels:
        reason = "Drawn at random, because it has not been scored yet."
    else:
        reason = "Drawn at random, because scoring waits for the first label."
    free = "SELECT id FROM pool WHERE place = 0 AND leased_until < ? ORDER BY lot"
    with closing(db.run(free, moment)) as rows:
        yield from (Pick(case_id, reason) for (case_id,) in rows)
    skipped = "SELECT id FROM pool WHERE place != 0 AND place < 0 AND leased_until < ? ORDER BY place DESC"
    yield from (Pick(case_id, "Skipped earlier, and nothing else is left.") for case_id in db.column(skipped, moment))


def _by_scores(workspace: Workspace, strategy: str, moment: float, count: int) -> Iterator[Pick]:
    caveat, position = _caveat(workspace, strategy), -1
    rounds.drop_if_stale(workspace, strategy)
    while True:
        rows = workspace.db.rows(
            "SELECT queue.* FROM queue CROSS JOIN pool ON id = case_id "
            "WHERE strategy = ? AND position > ? AND place = 0 AND leased_until < ? ORDER BY position LIMIT ?",
            *(strategy, position, moment, count),
        )
        for row in rows:
            position = row["position"]
            yield Pick(row["case_id"], row["reason"] + caveat, row["figures"])
        if not rows and not rounds.add_round(workspace, strategy):
            return


def _caveat(workspace: Workspace, strategy: str) -> str:
    """What the scores rest on, where that is less than the served model on the whole pool."""
    number, current, notes = rounds.scores_version(workspace), versions.served_number(workspace), []
    if strategy in BASELINES:
        finished = measures.wanted(workspace).get(BASELINES[strategy].measure)
        number = current if finished is None else finished
    if workspace.db.get("scored_version") is None:
        notes.append("Only part of the pool has been scored so far.")
    elif number != current:
        notes.append(f"These scores are from model version {number}; those of version {current} are not ready.")
    if unseen := without(workspace.settings.labels, versions.get_version(workspace, number).finds):
        notes.append(f"The scores rest on a model that cannot see {', '.join(unseen)}.")
    return "".join(f" {note}" for note in notes)


def move(workspace: Workspace, case_id: str, who: str, *, to_front: bool) -> None:
    """End a case's lease and put it first or last in the queue. A labelled case at the front is reopened."""
    db = workspace.db
    with db.transaction():
        case = get_case(workspace, case_id)
        if to_front and (reason := case["excluded"] or case["problem"]):
            raise AsfosdaError(f"The case {case_id!r} is not in use: {reason}")
        lowest, highest = db.rows("SELECT min(place), max(place) FROM cases")[0]
        place = max(highest, 0) + 1 if to_front else min(lowest, 0) - 1
        db.run("UPDATE cases SET leased_until = 0, place = ? WHERE id = ?", place, case_id)
        db.log(who, ("case reopened" if case["labeled"] else "case put first") if to_front else "case skipped", case_id)
