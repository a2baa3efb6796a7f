"""The cases as the campaign page lists and maps them. Nothing here needs torch."""

import time
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from asfosda.campaign import picking, rounds
from asfosda.campaign.pacs.series import title
from asfosda.query.discrepancy import groups
from asfosda.query.pool import Pool
from asfosda.query.strategies import DEFAULT
from asfosda.store.workspace import Workspace

Shown = Literal["queue", "labelled", "aside"]
PAGE = 25
MOST_POINTS = 3000
CASES = (
    "SELECT cases.*, tags, study, contains, complete FROM cases LEFT JOIN series ON uid = id "
    "LEFT JOIN labels ON case_id = id AND tag = 'final' WHERE present"
)
LISTS = {"labelled": "labeled AND excluded IS NULL", "aside": "(test OR excluded NOT NULL OR cases.problem NOT NULL)"}


@dataclass(frozen=True)
class Point:
    id: str
    x: float
    y: float
    role: Literal["other", "prototype", "candidate", "labelled"]


class Overview:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._db = workspace, workspace.db
        self._pool: Pool | None = rounds.scored_pool(workspace)
        self._place = {case: index for index, case in enumerate(self._pool.ids)} if self._pool else {}

    def listed(self, shown: Shown, search: str, page: int) -> tuple[list[dict[str, Any]], bool]:
        """One page of a list or, with `search`, of the cases whose names hold it. Also whether more follow."""
        start, stop = (page - 1) * PAGE, page * PAGE
        if search:
            rows = self._db.rows("SELECT id, tags FROM cases LEFT JOIN series ON uid = id WHERE present ORDER BY id")
            names = ((case, f"{case} {title(tags or {})}".casefold()) for case, tags in rows)
            reasons = {case: "" for case, name in names if search.casefold() in name}
        elif shown == "queue":
            leased = self._db.column("SELECT id FROM scans WHERE leased_until > ? ORDER BY leased_until", time.time())
            picks = picking.next_cases(self._workspace, stop + 1, DEFAULT)
            reasons = dict.fromkeys(leased, "") | {pick.id: pick.reason for pick in picks}
        else:
            reasons = {
                row["id"]: "" for row in self._db.rows(f"{CASES} AND {LISTS[shown]} ORDER BY id LIMIT ?", stop + 1)
            }
        return [self.case(*entry) for entry in list(reasons.items())[start:stop]], len(reasons) > stop

    def case(self, case_id: str, reason: str = "") -> dict[str, Any]:
        """Without a `reason`, it has the one that it was last offered with."""
        row = self._db.rows(f"{CASES} AND id = ?", case_id)[0]
        offered = "SELECT detail FROM history WHERE case_id = ? AND action = 'case leased' ORDER BY id DESC LIMIT 1"
        states = {
            "unreadable": row["problem"],
            "excluded": row["excluded"],
            "being labelled": row["leased_until"] > time.time(),
            "reopened": row["labeled"] and row["place"] > 0,
            "labelled": row["labeled"],
            "test case": row["test"],
            "skipped": row["place"] < 0,
        }
        queued = "SELECT reason FROM queue JOIN pool ON id = case_id WHERE strategy = ? AND id = ?"
        index = self._place.get(case_id)
        return {
            "id": case_id,
            "name": title(row["tags"] or {}) or case_id,
            "study": row["study"],
            "states": [state for state, holds in states.items() if holds],
            "reason": row["problem"]
            or row["excluded"]
            or reason
            or (self._db.value(offered, case_id) or {}).get("reason")
            or self._db.value(queued, DEFAULT, case_id),
            "scores": self._pool.uncertainties(index) if self._pool and index is not None else {},
            "silent": [name for name in self._workspace.settings.labels if name not in row["complete"]]
            if row["labeled"]
            else [],
        }

    def points(self) -> list[Point]:
        """The embeddings on their first two principal axes, each scaled to 0..1. Labelled cases come last."""
        if not self._pool or len(self._pool.ids) < 2:
            return []
        pool, sql = (
            self._pool,
            "SELECT id, embedding FROM scores JOIN scans ON id = case_id WHERE version = ? AND labeled",
        )
        labelled = dict(map(tuple, self._db.rows(sql, rounds.scores_version(self._workspace))))
        candidates, prototypes = (group.tolist() for group in groups(pool))
        if self._workspace.settings.recipe == "default":
            picks = picking.next_cases(self._workspace, min(pool.budget, PAGE), DEFAULT)
            candidates = [self._place.get(pick.id) for pick in picks]
        roles = dict.fromkeys(prototypes, "prototype") | dict.fromkeys(candidates, "candidate")
        cases = [(case, roles.get(index, "other")) for index, case in enumerate(pool.ids[:MOST_POINTS])]
        vectors = np.vstack([pool.embeddings[:MOST_POINTS], *(np.frombuffer(one, "<f4") for one in labelled.values())])
        vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        vectors -= vectors.mean(axis=0)
        flat = vectors @ np.linalg.eigh(vectors.T @ vectors)[1][:, [-1, -2]]
        flat = (flat - flat.min(axis=0)) / np.maximum(np.ptp(flat, axis=0), 1e-12)
        cases += [(case, "labelled") for case in labelled]
        return [Point(case, x, y, role) for (case, role), (x, y) in zip(cases, flat.tolist(), strict=True)]  # type: ignore[arg-type]
