"""The campaign as the CLI, the server and Python programs drive it.

Torch and the file readers are imported by the methods that need them, so that `status` and `next` start quickly.
"""

import getpass
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from asfosda.campaign import cases, creation, label_index, measures, picking, status, versions
from asfosda.campaign.backup import back_up
from asfosda.campaign.pacs import series
from asfosda.errors import AsfosdaError
from asfosda.query.pool import Pick
from asfosda.query.strategies import DEFAULT
from asfosda.store import credentials
from asfosda.store.settings import Gpus, Options, Settings, Steps, validated
from asfosda.store.workspace import Workspace

if TYPE_CHECKING:
    from asfosda.campaign.segmenter import Segmenter

Classes = str | Sequence[str]
PathLike = str | Path


class ScoreOptions(Options):
    gpus: Gpus | None = None


class TrainOptions(ScoreOptions):
    steps: Steps | None = None
    serve_if_worse: bool = False


class Campaign:
    """A studies folder with its labels, scores and models. `who` is the name that the history records."""

    def __init__(self, workspace: Workspace, who: str | None = None) -> None:
        self.workspace = workspace
        self.who = who or _login()

    @classmethod
    def init(cls, studies: PathLike, /, *, workspace: PathLike | None = None, **settings: Any) -> Self:
        """Start a campaign, or change the settings of the one that is there. `settings` are those of `Settings`.

        `studies` is a folder or, with a `workspace`, a DICOMweb URL. `sync` then fetches its series.
        """
        url = series.checked_url(str(studies)) if series.is_url(studies) else None
        return cls(creation.set_up(*folders(studies, workspace), settings, _login(), url)).refresh()

    @classmethod
    def open(cls, studies: PathLike, *, workspace: PathLike | None = None) -> Self:
        return cls(creation.open_workspace(*folders(studies, workspace))).refresh()

    @property
    def settings(self) -> Settings:
        return self.workspace.settings

    def refresh(self) -> Self:
        """Notice scans and labels that were added, changed or removed on disk."""
        with self.workspace.lock("sync"):
            cases.sync_scans(self.workspace)
            label_index.sync_labels(self.workspace)
        return self

    def sync(self, *, seconds: float | None = None) -> dict[str, int]:
        """Fetch new series and SEGs from the PACS, and send it new labels. A running server does this by itself."""
        from asfosda.campaign.pacs.syncing import sync

        try:
            return sync(self.workspace, seconds)
        finally:
            self.refresh()

    def status(self) -> dict[str, Any]:
        return status.status(self.workspace)

    def history(self, *, case: str | None = None, limit: int = 100) -> list[dict[str, Any]]:
        """Who changed what, newest first."""
        sql = "SELECT * FROM history WHERE ?1 IS NULL OR case_id = ?1 ORDER BY id DESC LIMIT ?2"
        return [dict(row) for row in self.workspace.db.rows(sql, case, min(max(limit, 0), 2**31))]

    def next(self, count: int = 1, *, strategy: str = DEFAULT, lease: bool = False) -> list[Pick]:
        """The cases to label next, each with its reason. With `lease`, nobody else is offered them."""
        measures.ask_for(self.workspace, strategy, self.who)
        return picking.next_cases(self.workspace, count, strategy, lease_to=self.who if lease else None)

    def skip(self, case: str) -> None:
        """End a case's lease and send it to the back of the queue."""
        picking.move(self.workspace, case, self.who, to_front=False)

    def put_first(self, case: str) -> None:
        """Offer a case next. A labelled case is reopened with its saved label."""
        picking.move(self.workspace, case, self.who, to_front=True)

    def exclude(self, case: str, reason: str) -> None:
        """Stop offering, scoring and training on a case. Its label stays on disk."""
        if not reason.strip():
            raise AsfosdaError(f"Give a reason for excluding {case!r}.")
        cases.set_role(self.workspace, case, self.who, excluded=reason.strip())

    def set_aside(self, case: str) -> None:
        """Make a case a test case, which nothing trains on."""
        cases.set_role(self.workspace, case, self.who, test=True)

    def include(self, case: str) -> None:
        """Undo `exclude` or, on a case that is not excluded, `set_aside`."""
        cases.set_role(self.workspace, case, self.who)

    def submit(
        self,
        case: str,
        label_file: PathLike,
        *,
        labels: Classes | None = None,
        draft: bool = False,
        complete: Classes | None = None,
    ) -> dict[str, Any]:
        """Store a label. `labels` names its values 1..n, and `complete` lists the finished classes if not all are."""
        from asfosda.campaign.labeling import submit

        tag = label_index.DRAFT if draft else label_index.FINAL
        return submit(self.workspace, case, Path(label_file), self.who, tag=tag, labels=labels, complete=complete)

    def mark(self, case: str, *, draft: bool = False, complete: Classes | None = None) -> dict[str, Any]:
        """Make a saved label a draft, final for the classes `complete`, or final for all."""
        from asfosda.campaign.labeling import mark

        return mark(self.workspace, case, self.who, draft=draft, complete=complete)

    def remove_label(self, case: str, *, tag: str = label_index.FINAL) -> None:
        from asfosda.campaign.labeling import remove

        remove(self.workspace, case, tag, self.who)

    def warm_up(self) -> dict[str, Any] | None:
        """Warm up if that is due, and return the new version."""
        from asfosda.campaign.retraining import warm_up

        version = warm_up(self.refresh().workspace, self.who)
        return version.model_dump(mode="json") if version else None

    def score(self, *, gpus: str | None = None) -> dict[str, Any]:
        """Warm up if that is due, then score the cases that the served model has not scored.

        `gpus` shares the work among this machine's GPUs: `all`, or their indices, as in `0,1`.
        """
        options = validated(ScoreOptions, {"gpus": gpus})
        from asfosda.campaign.scoring import score_pool
        from asfosda.models.team import on_gpus

        with on_gpus(options.gpus):
            self.warm_up()
            return score_pool(self.workspace)

    def train(
        self,
        *,
        steps: int | None = None,
        score: bool = True,
        wait: bool = False,
        serve_if_worse: bool = False,
        gpus: str | None = None,
    ) -> dict[str, Any]:
        """Train on the labels, then with pseudo-labels, and return the new version. `score` refreshes the scores.

        If another training is running, this raises `BusyError`, or waits with `wait`.
        """
        options = validated(TrainOptions, {"steps": steps, "serve_if_worse": serve_if_worse, "gpus": gpus})
        from asfosda.campaign.retraining import train
        from asfosda.models.team import on_gpus

        with on_gpus(options.gpus):
            version = train(self.refresh().workspace, self.who, wait=wait, **options.model_dump(exclude={"gpus"}))
            if score:
                self.score()
        return version.model_dump(mode="json")

    def versions(self) -> list[dict[str, Any]]:
        return versions.list_versions(self.workspace)

    def roll_back(self, version: int | None = None) -> dict[str, Any]:
        """Serve `version`, or the one before the served one."""
        return versions.roll_back(self.workspace, version, self.who).model_dump(mode="json")

    @cached_property
    def segmenter(self) -> Segmenter:
        from asfosda.campaign.segmenter import Segmenter

        return Segmenter(self.workspace)

    def segment(self, images: PathLike | Sequence[PathLike], out: PathLike) -> list[Path]:
        """Write `out/<case>.nii.gz` for each scan, or each scan in a folder, with the served model."""
        from asfosda.campaign.loading import load_version
        from asfosda.campaign.segmenting import segment_files

        model = load_version(self.workspace, versions.served_number(self.workspace))
        return segment_files(model, self.settings.labels, images, Path(out), self.workspace.studies)

    def export(self, out: PathLike, *, version: int | None = None, format: str | None = None) -> Path:
        """Write the served model, or `version`, as a `model` file or a MONAI `bundle`. By default `out` decides."""
        from asfosda.campaign.exporting import export

        return export(self.workspace, Path(out), version=version, kind=format)

    def back_up(self, out: PathLike, *, scans: bool = True) -> Path:
        """Copy the campaign to a new folder, which then opens as a studies folder."""
        return back_up(self.workspace, Path(out), scans=scans)

    def grant_access(self, name: str) -> str:
        """A new key that lets the person called `name` use the server from another machine."""
        return credentials.grant(self.workspace.db, name, self.who)

    def revoke_access(self, name: str) -> None:
        credentials.revoke(self.workspace.db, name, self.who)

    def key_holders(self) -> list[dict[str, str]]:
        return credentials.holders(self.workspace.db)


def folders(studies: PathLike, workspace: PathLike | None) -> tuple[Path, Path | None]:
    """The studies folder, and the workspace if one is given."""
    given = None if workspace is None else Path(workspace)
    return series.mirror_in(given) if series.is_url(studies) else Path(studies).expanduser().resolve(), given


def _login() -> str:
    try:
        return getpass.getuser()
    except KeyError, OSError:  # A container may run under an id that has no name.
        return "unknown"
