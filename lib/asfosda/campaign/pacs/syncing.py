"""One pass over the PACS: list the cohort, take in SEGs, send labels, and fetch new series.

Every step is recorded as it ends, so a pass that fails anywhere loses nothing and the next one goes on from there.
"""

import sqlite3
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from pydicom import Dataset

from asfosda.campaign import cases
from asfosda.campaign.pacs import exchange
from asfosda.campaign.pacs.client import Pacs
from asfosda.campaign.pacs.cohort import tags_of, update_cohort
from asfosda.campaign.pacs.mirroring import fetched
from asfosda.campaign.pacs.series import TROUBLE, UNSENT, address, series_of
from asfosda.errors import AsfosdaError, PacsDownError, TooLargeError, UnavailableError, UnreadableError
from asfosda.progress import track
from asfosda.store import files
from asfosda.store.workspace import Workspace
from asfosda.volumes.seg import referenced_series


def sync(workspace: Workspace, seconds: float | None = None) -> dict[str, int]:
    """How many series were fetched, and how many labels were taken and sent.

    Once `seconds` have passed and there is a case to offer, further series are left for the next pass.
    """
    if not address(workspace):
        raise AsfosdaError("This campaign is on a folder, so there is no PACS to sync with.")
    with workspace.lock("pacs"):
        one_pass = _Pass(workspace, float("inf") if seconds is None else time.monotonic() + seconds)
        try:
            one_pass.run()
        except AsfosdaError as error:
            one_pass.trouble.append(str(error))
            raise
        finally:
            workspace.db.set(TROUBLE, list(dict.fromkeys(one_pass.trouble)))
    return {key: one_pass.counts[key] for key in ("fetched", "taken", "sent")}


class _Pass:
    def __init__(self, workspace: Workspace, deadline: float) -> None:
        self.workspace, self.db, self.deadline = workspace, workspace.db, deadline
        self.pacs, self.counts, self.trouble = Pacs(workspace), Counter[str](), list[str]()

    def run(self) -> None:
        started = time.time()
        self.trouble += update_cohort(self.workspace, self.pacs)
        with self.workspace.lock("sync"):
            cases.sync_scans(self.workspace)
        unread = self._unread_segs()
        for study, listings in track(list(unread.items()), "Reading SEGs"):
            with self._noting():
                self._read_segs(study, listings)
        if not self._unread_among(unread):
            self.db.set(exchange.LAST_LOOK, started)
        if self.workspace.settings.send_labels:
            self._send_labels()
        for series in track(self._to_fetch(), "Fetching series"):
            if time.monotonic() > self.deadline and any(self.workspace.studies.glob("[!.]*.n*")):
                break
            with self._noting():
                self._fetch(series, [])

    @contextmanager
    def _noting(self) -> Iterator[None]:
        """Trouble with one series stops no other."""
        try:
            yield
        except PacsDownError:
            raise
        except AsfosdaError as error:
            self.trouble.append(str(error))

    def _unread_segs(self) -> dict[str, dict[str, int]]:
        """The number of instances in each SEG series that is new or has grown, by study."""
        studies, unread = set(self.db.column("SELECT study FROM series")), defaultdict[str, dict[str, int]](dict)
        read = dict(map(tuple, self.db.rows("SELECT uid, instances FROM segs")))
        for tags in map(tags_of, self.pacs.search({"Modality": "SEG"})):
            uid, count = tags["SeriesInstanceUID"], int(tags["NumberOfSeriesRelatedInstances"] or 1)
            if tags["Modality"] == "SEG" and tags["StudyInstanceUID"] in studies and read.get(uid) != count:
                unread[tags["StudyInstanceUID"]][uid] = count
        return unread

    def _unread_among(self, unread: dict[str, dict[str, int]]) -> bool:
        sql = "SELECT 1 FROM segs WHERE uid = ? AND instances = ?"
        return not all(self.db.row(sql, *listing) for listings in unread.values() for listing in listings.items())

    def _read_segs(self, study: str, listings: dict[str, int]) -> None:
        by_series = defaultdict[str | None, list[Dataset]](list)
        for uid in listings:
            for seg in self.pacs.instances(study, uid):
                by_series[referenced_series(seg)].append(seg)
        for case, found in by_series.items():
            series = series_of(self.workspace, case)
            if series and series["fetched"] != series["instances"]:
                self._fetch(series, found)
            elif series and not series["problem"]:
                self.counts["taken"] += exchange.take_labels(self.workspace, series["uid"], found)
            for seg in found:
                self.db.run("INSERT OR IGNORE INTO segs (uid, case_id) VALUES (?, ?)", seg.SeriesInstanceUID, case)
        for uid, count in listings.items():
            self.db.run("UPDATE segs SET instances = ? WHERE uid = ?", count, uid)

    def _send_labels(self) -> None:
        """A PACS that takes no labels still gives its series."""
        try:
            for series in self.db.rows(f"SELECT series.* {UNSENT}"):
                with self._noting():
                    exchange.send_label(self.workspace, self.pacs, series)
                    self.counts["sent"] += 1
        except PacsDownError as error:
            self.trouble.append(
                f"{error} Labels are safe in the workspace. For a read-only PACS, set send_labels false."
            )

    def _to_fetch(self) -> list[sqlite3.Row]:
        """In the seeded order, so that the seed case comes first."""
        seed, rows = self.workspace.settings.seed, self.db.rows("SELECT * FROM series")
        wanted = [
            row
            for row in rows
            if row["fetched"] != row["instances"]
            or (row["path"] and not (self.workspace.studies / row["path"]).exists())
        ]
        return sorted(wanted, key=lambda series: cases.lot(seed, series["uid"]))

    def _fetch(self, series: sqlite3.Row, segs: list[Dataset]) -> None:
        record = "UPDATE series SET fetched = ?, path = coalesce(?, path), problem = ? WHERE uid = ?"
        try:
            with fetched(self.workspace, self.pacs, series) as (file, path), self.workspace.lock("sync"):
                files.put_in_place(file, path)
                with self.db.transaction():  # A series that comes with its label is never seen without it.
                    if segs:
                        cases.sync_scans(self.workspace)
                        self.counts["taken"] += exchange.take_labels(self.workspace, series["uid"], segs)
                    elif series["path"] is None:  # It may have joined the cohort after its SEGs were passed over.
                        self.db.run("DELETE FROM segs WHERE case_id = ? AND digest IS NULL", series["uid"])
                    self.db.run(record, series["instances"], path.name, None, series["uid"])
            self.counts["fetched"] += 1
        except UnavailableError:
            raise
        except (UnreadableError, TooLargeError) as error:
            self.db.run(record, series["instances"], None, str(error).removeprefix("@ "), series["uid"])
