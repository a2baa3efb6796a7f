"""APScheduler, firing the schedules that the campaign's database holds."""

import logging
from collections.abc import Callable
from datetime import datetime

from apscheduler.schedulers.background import BackgroundScheduler

from asfosda.campaign import schedules
from asfosda.campaign.timing import Rule
from asfosda.store.workspace import Workspace


class Clock:
    def __init__(self, workspace: Workspace, on_fire: Callable[[], None]) -> None:
        self._workspace = workspace
        self._on_fire = on_fire
        # However many times were missed while the server was down, and however long ago, the job runs once.
        defaults = {"coalesce": True, "misfire_grace_time": None}
        self._scheduler = BackgroundScheduler(job_defaults=defaults, timezone="UTC")
        logging.getLogger("apscheduler").setLevel(logging.WARNING)

    def start(self) -> None:
        for number, rule in schedules.rules(self._workspace).items():
            self._arm(number, rule)
        self._scheduler.start()

    def add(self, rule: Rule, who: str) -> int:
        number = schedules.add(self._workspace, rule, who)
        self._arm(number, rule)
        return number

    def remove(self, number: int, who: str) -> None:
        schedules.remove(self._workspace, number, who)
        if self._scheduler.get_job(str(number)):
            self._scheduler.remove_job(str(number))

    def _arm(self, number: int, rule: Rule) -> None:
        if next_run := schedules.get(self._workspace, number)["next_run"]:
            first = datetime.fromisoformat(next_run)
            self._scheduler.add_job(self._fire, rule.trigger(), [number], id=str(number), next_run_time=first)

    def _fire(self, number: int) -> None:
        # The scheduler holds its job store until it has moved the job on, so this reads the following time.
        if job := self._scheduler.get_job(str(number)):
            schedules.fire(self._workspace, number, job.next_run_time)
            self._on_fire()
