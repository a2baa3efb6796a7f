"""The stored measures of the query baselines. They are taken once a baseline has been asked for, and from then on."""

import numpy as np
from safetensors.numpy import load

from asfosda.query.baselines import BASELINES
from asfosda.query.baselines.measured import Measured
from asfosda.store.workspace import Workspace

KEY = "measured"
"""For each measure that is wanted, the model version that last finished it, or None."""


def wanted(workspace: Workspace) -> dict[str, int | None]:
    return workspace.db.get(KEY) or {}


def ask_for(workspace: Workspace, strategy: str, who: str) -> None:
    with workspace.db.transaction():
        if strategy in BASELINES and (name := BASELINES[strategy].measure) not in wanted(workspace):
            workspace.db.set(KEY, wanted(workspace) | {name: None})
            workspace.db.log(who, "baseline requested", strategy=strategy)


def missing(workspace: Workspace, name: str, version: int) -> list[str]:
    """Labelled cases are measured too, because some baselines keep away from them."""
    return workspace.db.column(
        "SELECT id FROM scans WHERE NOT test AND NOT EXISTS "
        "(SELECT 1 FROM measures WHERE name = ? AND version = ? AND case_id = id) ORDER BY lot",
        *(name, version),
    )


def are_due(workspace: Workspace, version: int) -> bool:
    return any(last != version or missing(workspace, name, version) for name, last in wanted(workspace).items())


def finish(workspace: Workspace, name: str, version: int) -> None:
    with workspace.db.transaction():
        workspace.db.set(KEY, wanted(workspace) | {name: version})
        workspace.db.run("DELETE FROM measures WHERE name = ? AND version != ?", name, version)
        for strategy in (strategy for strategy, baseline in BASELINES.items() if baseline.measure == name):
            workspace.db.run("DELETE FROM queue WHERE strategy = ?", strategy)


def measured_pool(workspace: Workspace, strategy: str, budget: int) -> Measured | None:
    """The measured cases that are not in the strategy's queue yet, if there are any."""
    name = BASELINES[strategy].measure
    rows = workspace.db.rows(
        "SELECT id, value, labeled, labeled OR id IN (SELECT case_id FROM queue WHERE strategy = ?) AS taken "
        "FROM measures CROSS JOIN scans ON id = case_id WHERE name = ? AND version = ? AND NOT test ORDER BY lot",
        *(strategy, name, wanted(workspace).get(name)),
    )
    if not (free := {row["id"]: load(row["value"]) for row in rows if not row["taken"]}):
        return None
    return Measured(
        list(free),
        {key: np.stack([one[key] for one in free.values()]) for key in next(iter(free.values()))},
        np.array([load(row["value"])["embedding"] for row in rows if row["taken"]]),
        max(1, budget - sum(row["labeled"] for row in rows)),
        workspace.settings.seed,
    )
