"""When a schedule fires: a cron expression in a time zone, an interval, or a number of new labels."""

import re
from typing import Any, Self
from zoneinfo import ZoneInfo

from apscheduler.triggers.base import BaseTrigger
from apscheduler.triggers.combining import OrTrigger
from apscheduler.triggers.cron import CronTrigger
from apscheduler.triggers.interval import IntervalTrigger
from pydantic import Field, field_validator, model_validator

from asfosda.store.settings import Options, Steps

WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
SHORTHANDS = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}


class Rule(Options):
    cron: str | None = None
    timezone: str | None = None
    interval: float | None = Field(default=None, ge=1, le=366 * 86400)
    """In seconds. Users may also write 90s, 15m, 6h or 1d."""
    after_labels: int | None = Field(default=None, ge=1, le=10**9)
    steps: Steps | None = None
    name: str = Field(default="", max_length=200)

    @field_validator("interval", mode="before")
    @classmethod
    def _with_unit(cls, value: Any) -> Any:
        match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd])", value.strip()) if isinstance(value, str) else None
        return float(match[1]) * SECONDS[match[2]] if match else value

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, value: str | None) -> str | None:
        try:
            return None if value is None else ZoneInfo(value).key
        except KeyError, ValueError, OSError:
            raise ValueError("give an IANA name, such as Europe/Berlin or UTC") from None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if [self.cron, self.interval, self.after_labels].count(None) != 2:
            raise ValueError("A schedule needs exactly one of cron, interval and after_labels")
        if self.timezone and self.cron is None:
            raise ValueError("A timezone goes with cron only")
        self.trigger()
        return self

    def trigger(self) -> BaseTrigger | None:
        """None for a schedule that counts labels."""
        if self.cron is None:
            return None if self.interval is None else IntervalTrigger(seconds=self.interval, timezone="UTC")
        try:
            return _cron_trigger(self.cron, self.timezone)
        except ValueError as error:
            raise ValueError(f"{self.cron!r} is not a cron expression such as '0 2 * * 1-5': {error}") from None


def _cron_trigger(expression: str, timezone: str | None) -> BaseTrigger:
    """APScheduler counts weekdays from Monday and wants both day fields to match. Cron does neither."""
    fields = SHORTHANDS.get(expression.strip(), expression).lower().split()
    if len(fields) != 5:
        raise ValueError(f"it has {len(fields)} fields, not 5")
    minute, hour, day, month, weekday = fields
    common = {
        "minute": minute.replace("*/60", "0"),
        "hour": hour.replace("*/24", "0"),
        "month": month,
        "timezone": timezone,
    }
    if day.startswith("*") or weekday.startswith("*"):
        return CronTrigger(day=day, day_of_week=_weekday_names(weekday), **common)
    return OrTrigger([CronTrigger(day=day, **common), CronTrigger(day_of_week=_weekday_names(weekday), **common)])


def _weekday_names(field: str) -> str:
    """Cron's weekdays, where 0 and 7 are Sunday, as a list of names."""
    for number, name in enumerate(WEEKDAYS):
        field = field.replace(name, str(number))
    days: set[int] = set()
    for part in field.replace("*", "0-6").split(","):
        match = re.fullmatch(r"([0-7])(?:-([0-7]))?(?:/([1-7]))?", part)
        if not match:
            raise ValueError(f"{part!r} is not a weekday or a range of them")
        first, last = int(match[1]), int(match[2] or (7 if match[3] else match[1]))
        days.update(range(first, last + (7 if last < first else 0) + 1, int(match[3] or 1)))
    return ",".join(sorted({WEEKDAYS[day % 7] for day in days}))
