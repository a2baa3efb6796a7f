"""Running a strategy on the stored scores, one round of picks at a time. Nothing here needs torch."""

import itertools
import sqlite3
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from asfosda.campaign import measures, versions
from asfosda.query.baselines import BASELINES
from asfosda.query.pool import Pool
from asfosda.query.strategies import DEFAULT, OF_RECIPE, PLAIN
from asfosda.store.workspace import Workspace

QUEUED = "id IN (SELECT case_id FROM queue WHERE strategy = ?1)"


def scores_version(workspace: Workspace) -> int:
    """The model whose scores the queue uses: the last to finish the pool, or else the one that is at it."""
    finished = workspace.db.get("scored_version")
    return versions.served_number(workspace) if finished is None else finished


def budget(workspace: Workspace) -> int:
    return workspace.settings.budget_of(workspace.db.value("SELECT count(*) FROM scans WHERE NOT test"))


def add_round(workspace: Workspace, strategy: str) -> bool:
    """Run a strategy on the scored cases that are not in its queue yet, and append its picks. False if none is left."""
    db = workspace.db
    first = db.value("SELECT count(*) FROM queue WHERE strategy = ?", strategy)
    if strategy in BASELINES:
        measured = measures.measured_pool(workspace, strategy, budget(workspace))
        picks = BASELINES[strategy].pick(measured) if measured else []
    else:
        pool = scored_pool(workspace, strategy)
        picks = PLAIN.get(strategy, OF_RECIPE[workspace.settings.recipe])(pool) if pool else []
    for position, pick in zip(itertools.count(first), picks):
        db.put("queue", strategy=strategy, position=position, case_id=pick.id, reason=pick.reason, figures=pick.figures)
    if _follows_labels(workspace, strategy):
        db.set("queue_basis", _off_the_queue(workspace))
    return bool(picks)


def drop_if_stale(workspace: Workspace, strategy: str) -> None:
    """Each pick of recipe `default` counts on the earlier ones being labelled, and on no others."""
    if _follows_labels(workspace, strategy) and workspace.db.get("queue_basis") != _off_the_queue(workspace):
        workspace.db.run("DELETE FROM queue WHERE strategy = ?", strategy)


def _follows_labels(workspace: Workspace, strategy: str | None) -> bool:
    return strategy == DEFAULT and workspace.settings.recipe == "default"


def _off_the_queue(workspace: Workspace) -> list[str]:
    """The cases that are put first or passed over, and those that are labelled or leased without being picks."""
    moved = "place != 0 OR test OR NOT present OR excluded NOT NULL OR problem NOT NULL"
    sql = f"SELECT id FROM cases WHERE {moved} OR (labeled OR leased_until > ?2) AND NOT {QUEUED} ORDER BY id"
    return workspace.db.column(sql, DEFAULT, time.time())


def scored_pool(workspace: Workspace, strategy: str | None = None) -> Pool | None:
    """The scored, unlabelled cases that are not in the queue of `strategy`."""
    rows = workspace.db.rows(
        f"SELECT id, cau, ceu, embedding, organs, thumbnail, labeled OR {QUEUED} AS taken, place, "
        "leased_until > ?2 OR place > 0 AS held FROM scores CROSS JOIN scans ON id = case_id "
        "WHERE version = ?3 AND NOT test ORDER BY lot",
        *(strategy, time.time(), scores_version(workspace)),
    )
    free = [row for row in rows if not row["taken"]]
    if not _follows_labels(workspace, strategy):
        return _pool_of(workspace, free)
    pool = _pool_of(workspace, [row for row in free if not row["held"] and row["place"] >= 0])
    return pool and replace(pool, taken=_pool_of(workspace, [row for row in rows if row["taken"] or row["held"]]))


def _pool_of(workspace: Workspace, rows: Sequence[sqlite3.Row]) -> Pool | None:
    if not rows:
        return None
    ids, cau, ceu, embeddings, organs, thumbnails = zip(*(row[:6] for row in rows), strict=True)
    classes = len(workspace.settings.labels)  # Some may have been added since the scoring.
    return Pool(
        list(ids),
        np.array(cau),
        np.array(ceu),
        _stacked(embeddings),
        budget(workspace),
        workspace.settings.candidates,
        _stacked([one.ljust(12 * classes, b"\0") for one in organs]).reshape(-1, classes, 3),
        _stacked(thumbnails),
    )


def _stacked(arrays: Sequence[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(arrays), "<f4").reshape(len(arrays), -1)
