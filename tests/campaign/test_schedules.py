from datetime import UTC, datetime, timedelta

import pytest

from asfosda import AsfosdaError
from asfosda.campaign import schedules
from asfosda.campaign.timing import Rule
from asfosda.store.settings import validated


def firings(count, **rule):
    """The next times in UTC, from noon on Friday 26 March 2027. Berlin's clocks go forward that Sunday."""
    trigger, moment, times = Rule(**rule).trigger(), datetime(2027, 3, 26, 12, tzinfo=UTC), []
    for _ in range(count):
        moment = trigger.get_next_fire_time(None, moment + timedelta(seconds=1))
        times.append(f"{moment.astimezone(UTC):%a %d %H}")
    return times


@pytest.mark.parametrize(
    ("cron", "expected"),
    [
        ("0 2 * * 0", ["Sun 28 02", "Sun 04 02"]),
        ("0 2 * * 7", ["Sun 28 02", "Sun 04 02"]),
        ("0 2 * * 1-5", ["Mon 29 02", "Tue 30 02"]),
        ("0 2 * * SAT-SUN", ["Sat 27 02", "Sun 28 02", "Sat 03 02"]),
        ("0 2 * * */3", ["Sat 27 02", "Sun 28 02", "Wed 31 02"]),
        ("0 2 1 * mon", ["Mon 29 02", "Thu 01 02", "Mon 05 02"]),
        ("@weekly", ["Sun 28 00"]),
    ],
)
def test_cron_means_what_it_does_in_a_crontab(cron, expected):
    assert firings(len(expected), cron=cron, timezone="UTC") == expected


def test_cron_follows_its_time_zone():
    assert firings(2, cron="0 6 * * *", timezone="Europe/Berlin") == ["Sat 27 05", "Sun 28 04"]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({}, "exactly one of"),
        ({"cron": "0 2 * * *", "interval": 5}, "exactly one of"),
        ({"cron": "0 25 * * *"}, "not a cron expression"),
        ({"cron": "nightly"}, "1 fields, not 5"),
        ({"cron": "0 2 * * *", "timezone": "Mars/Olympus"}, "IANA name"),
        ({"interval": "soon"}, "'interval' cannot be 'soon'"),
        ({"after_labels": 0}, "'after_labels' cannot be 0"),
    ],
)
def test_a_bad_rule_is_named(rule, message):
    with pytest.raises(AsfosdaError, match=message):
        validated(Rule, rule)


def test_a_run_with_nothing_new_is_skipped_with_its_reason(campaign, truth):
    workspace = campaign.workspace
    number = schedules.add(workspace, Rule(interval="6h"), "tester")

    def fire():
        schedules.fire(workspace, number)
        schedules.fire(workspace, number)
        return schedules.take_due_run(workspace)

    assert fire() is None
    campaign.submit("target_000", truth("target_000"))
    campaign.train(score=False)
    campaign.submit("target_000", truth("target_000"))
    assert fire() is None
    assert [run["reason"] for run in schedules.runs(workspace, 9)] == [
        "No label was added, corrected or removed since version 1.",
        "There are no labels to train on.",
    ]
    campaign.submit("target_001", truth("target_001"))
    assert fire()[1].interval == 6 * 3600


def test_after_n_labels_fires_once_for_the_same_labels(warm, truth):
    schedules.add(warm.workspace, Rule(after_labels=2), "tester")
    assert schedules.take_due_run(warm.workspace) is None
    (pick,) = warm.next()
    warm.submit(pick.id, truth(pick.id))
    run, _ = schedules.take_due_run(warm.workspace)
    schedules.requeue_interrupted(warm.workspace)
    assert schedules.take_due_run(warm.workspace)[0] == run
    schedules.finish(warm.workspace, run, "failed", "A test.")
    assert schedules.take_due_run(warm.workspace) is None
