"""What the server does by itself: notice new scans, warm up, score, segment ahead, and start training that is due."""

import logging
import threading
import time
from functools import partial
from typing import Any

from asfosda.campaign import Campaign, duties, housekeeping, schedules
from asfosda.campaign.pacs.series import address, summary
from asfosda.campaign.runs import ALREADY_TRAINING
from asfosda.errors import EXPECTED, AsfosdaError, BusyError
from asfosda.server.caller import caller_name
from asfosda.server.clock import Clock
from asfosda.server.lanes import Lane, Task
from asfosda.server.tasks import MODEL, SCORING, WARMUP

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_LOOKS = 2.0
SHARE_OF_TIME = 0.02
"""On a large folder, looks are spaced so that they take no more than this."""
SECONDS_BETWEEN_RETRIES = 900
SECONDS_BETWEEN_CLEANUPS = 600
SECONDS_FOR_REQUESTS = 0.05
"""Between two masks that are computed ahead, so that a waiting request gets the model first."""
SECONDS_BETWEEN_SYNCS = 30
SECONDS_OF_FETCHING = 60
"""After these, a pass over the PACS ends and another begins, so that labels never wait for a long download."""
REQUESTED = "requested_training"


class Supervisor:
    def __init__(self, campaign: Campaign) -> None:
        self.campaign = campaign
        self.workspace = campaign.workspace
        self.training, self.scoring, self.batch = Lane("train"), Lane("scoring"), Lane("batch_infer")
        self.clock = Clock(campaign.workspace, self.advance)
        self.queue_moved = threading.Event()
        self._label_came = threading.Event()
        self._deciding = threading.RLock()
        self._tried: dict[str, tuple[int, float]] = {}

    def start(self) -> None:
        schedules.requeue_interrupted(self.workspace)
        if request := self.workspace.db.get(REQUESTED):
            logger.info("Resuming the training that was interrupted")
            self.training.submit(Task(request, self._after_request))
        self.clock.start()
        self.advance()
        threading.Thread(target=self._watch, name="supervisor", daemon=True).start()
        threading.Thread(target=self._segment_ahead, name="presegmenting", daemon=True).start()
        if address(self.workspace):
            threading.Thread(target=self._keep_in_sync, name="pacs", daemon=True).start()

    def train(self, options: dict[str, Any], *, enqueue: bool) -> Task:
        """Train now, or after the warm-up. Behind a full training it waits only with `enqueue`, and only once."""
        with self._deciding:
            duties.require_labels(self.workspace)
            request, full = {"model": MODEL, **options, "by": caller_name()}, self._full_trainings()
            if full and full[-1].status == "SUBMITTED" and full[-1].request == request:
                return full[-1]
            if len(full) > 1 or (not enqueue and (full or duties.running(self.workspace) == "trained")):
                raise BusyError(ALREADY_TRAINING)
            self.workspace.db.set(REQUESTED, request)
            return self.training.submit(Task(request, self._after_request))

    def score(self, **options: Any) -> Task:
        """Start scoring, or return the pass that is under way: it follows the served model by itself."""
        with self._deciding:
            active = self.scoring.active()
            request = {"method": SCORING, **options, "by": caller_name()}
            return active[0] if active else self.scoring.submit(Task(request))

    def nudge(self) -> None:
        """After a label: start the training that it makes due. The label is safe, so a failure here is not its."""
        self._label_came.set()
        try:
            self.advance(scoring=False)
        except EXPECTED:
            logger.exception("Could not start what is due")

    def advance(self, *, scoring: bool = True) -> None:
        """Start whatever is due. Finding out whether `scoring` is takes time that grows with the pool."""
        with self._deciding:
            if not self._full_trainings() and (due := schedules.take_due_run(self.workspace)):
                request = {"model": MODEL, "steps": due[1].steps, "by": f"scheduled run {due[0]}"}
                self.training.submit(Task(request, partial(self._after_schedule, due[0])))
            if self.training.active() or duties.running(self.workspace):
                return
            if duties.warmup_due(self.workspace):
                if self._worth_trying(WARMUP):
                    self.training.submit(Task({"model": MODEL, "stage": WARMUP, "by": "server"}, self._after_training))
            elif scoring:
                self._score_if_due()

    def _score_if_due(self, **options: Any) -> None:
        if not self.scoring.active() and duties.scoring_due(self.workspace) and self._worth_trying(SCORING):
            self.score(**options)

    def _full_trainings(self) -> list[Task]:
        return [task for task in self.training.active() if task.request.get("stage") != WARMUP]

    def _worth_trying(self, duty: str) -> bool:
        """A duty that failed or was stopped waits until the campaign changes, or for a while."""
        change = self.workspace.db.value(
            "SELECT id FROM history WHERE action != 'case leased' ORDER BY id DESC LIMIT 1"
        )
        last_change, last_time = self._tried.get(duty, (None, 0.0))
        if change == last_change and time.monotonic() - last_time < SECONDS_BETWEEN_RETRIES:
            return False
        self._tried[duty] = change, time.monotonic()
        return True

    def _after_training(self, task: Task, status: str) -> None:
        """Scoring starts before the training shows as done, so a client that polls both sees no idle moment."""
        with self._deciding:
            if status == "DONE" and len(self.training.active()) == 1:
                self._score_if_due(**{key: value for key, value in task.request.items() if key == "gpus"})

    def _after_request(self, task: Task, status: str) -> None:
        with self._deciding:
            if self.workspace.db.get(REQUESTED) == task.request and not any(
                other is not task and other.request == task.request for other in self.training.active()
            ):
                self.workspace.db.set(REQUESTED, None)
        self._after_training(task, status)

    def _after_schedule(self, run: int, task: Task, status: str) -> None:
        if status == "DONE":
            held_back = task.result["held_back"]
            outcome = "held back" if held_back else "published"
            schedules.finish(self.workspace, run, outcome, held_back, task.result["version"])
        else:
            schedules.finish(self.workspace, run, "stopped" if status == "STOPPED" else "failed", task.error)
        self._after_training(task, status)

    def _segment_ahead(self) -> None:
        trouble = Trouble("Could not segment ahead")  # A request for the mask meets the same error, and reports it.
        while True:
            self.queue_moved.clear()
            busy, started = False, time.thread_time()
            with trouble:
                busy = self.campaign.segmenter.work_ahead()
            pause = max(SECONDS_BETWEEN_LOOKS / 2, (time.thread_time() - started) / SHARE_OF_TIME)
            time.sleep(SECONDS_FOR_REQUESTS)
            self.queue_moved.wait(0 if busy else min(pause, SECONDS_BETWEEN_CLEANUPS))

    def _watch(self) -> None:
        cleaned, trouble = -float("inf"), Trouble("Could not look after the campaign")
        while True:
            started = time.thread_time()
            with trouble:
                self.campaign.refresh()
                self.advance()
                if time.monotonic() - cleaned > SECONDS_BETWEEN_CLEANUPS:
                    housekeeping.clean_up(self.workspace)
                    cleaned = time.monotonic()
            time.sleep(max(SECONDS_BETWEEN_LOOKS, (time.thread_time() - started) / SHARE_OF_TIME))

    def _keep_in_sync(self) -> None:
        trouble = Trouble("Could not sync with the PACS")
        while True:
            self._label_came.clear()
            goes_on, started = False, time.monotonic()
            with trouble:
                fetched = self.campaign.sync(seconds=SECONDS_OF_FETCHING)["fetched"]
                goes_on = bool(fetched and (summary(self.workspace) or {})["to_fetch"])
            pause = max(SECONDS_BETWEEN_SYNCS, (time.monotonic() - started) * 10)  # The PACS has other users.
            self._label_came.wait(0 if goes_on else min(pause, SECONDS_BETWEEN_CLEANUPS))


class Trouble:
    """Keeps a loop alive through errors that may pass, such as a full disk. Each is logged once, not at every turn."""

    def __init__(self, message: str) -> None:
        self._message, self._last = message, ""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        if error and repr(error) != self._last:
            logger.error("%s: %s", self._message, error, exc_info=None if isinstance(error, AsfosdaError) else error)
        self._last = repr(error)
        return isinstance(error, Exception)
