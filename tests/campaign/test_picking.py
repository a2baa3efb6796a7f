import shutil
import time

import numpy as np
import pytest

from asfosda import AsfosdaError, Campaign
from asfosda.query.discrepancy import by_discrepancy
from asfosda.query.pool import Pool
from benchmarks.scene import LABELS
from tests.support import edited


def ids(picks):
    return [pick.id for pick in picks]


def test_equal_scans_labels_and_settings_give_equal_picks_in_any_folder(tmp_path, target, source, truth):
    def picks(name, seed):
        studies = shutil.copytree(target / "imagesTr", tmp_path / name)
        campaign = Campaign.init(studies, source=source, labels=LABELS, seed=seed, warmup_steps=2)
        (first,) = campaign.next()
        campaign.submit(first.id, truth(first.id))
        campaign.score()
        return [first, *campaign.next(11)]

    assert picks("here", 0) == picks("else/where", 0)
    assert ids(picks("other", 1)) != ids(picks("again", 0))


def test_each_pick_says_what_it_rests_on(campaign, truth, tmp_path):
    seed, second = campaign.next(2)
    assert seed.reason.startswith("The seed case")
    assert "waits for the first label" in second.reason
    campaign.submit(seed.id, edited(truth(seed.id), tmp_path / "a.nii", lambda array: array * (array != 4)))
    assert "it has not been scored yet" in campaign.next()[0].reason
    campaign.score()
    assert "the model's doubt" in campaign.next()[0].reason
    assert campaign.next()[0].reason.endswith("aorta.")
    assert "rest on a model that cannot see" in campaign.next()[0].reason
    campaign.train(score=False)
    assert "from model version 1; those of version 2 are not ready" in campaign.next()[0].reason
    campaign.score()
    assert "not ready" not in campaign.next()[0].reason


def test_candidates_are_taken_in_one_round_and_then_recomputed(warm, truth):
    warm = Campaign.init(warm.workspace.studies, recipe="paper")
    warm.score()

    def one_round(taken):
        rows = warm.workspace.db.rows("SELECT * FROM scores JOIN cases ON id = case_id ORDER BY lot")
        rows = [row for row in rows if row["id"] not in (seed, *taken)]
        cau, ceu = (np.array([row[name] for row in rows]) for name in ("cau", "ceu"))
        embeddings = np.array([np.frombuffer(row["embedding"], "<f4") for row in rows])
        return ids(by_discrepancy(Pool([row["id"] for row in rows], cau, ceu, embeddings, budget=3)))

    (seed,) = warm.status()["labeled"]
    first = one_round([])
    taken = []
    for _ in range(6):
        (pick,) = warm.next(strategy="random")
        warm.submit(pick.id, truth(pick.id))
        taken.append(pick.id)
    assert taken == first + one_round(first)


@pytest.mark.parametrize("strategy", ["asfosda", "cau", "ceu", "cdu", "rand"])
def test_leases_go_through_the_whole_pool_once(warm, strategy):
    shown = ids(warm.next(99, strategy=strategy))
    leased = [pick.id for _ in range(13) for pick in warm.next(strategy=strategy, lease=True)]
    assert leased == shown
    assert len(set(leased) - set(warm.status()["labeled"])) == 11


def test_an_expired_lease_is_offered_again(warm, monkeypatch):
    (first,) = warm.next(lease=True)
    assert warm.status()["leased"] == [first.id]
    later = time.time() + 8 * 3600 + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert warm.next() == [first]


def test_skip_front_exclude_and_reopen(warm, truth):
    (labeled,), order = warm.status()["labeled"], ids(warm.next(99))
    warm.next(lease=True)
    warm.skip(order[0])
    warm.put_first(order[-1])
    warm.put_first(labeled)
    warm.exclude(order[1], "Motion")
    *front, last = ids(warm.next(99))
    assert (front[:2], sorted(front[2:]), last) == ([labeled, order[-1]], sorted(order[2:-1]), order[0])
    assert warm.status()["excluded"] == {order[1]: "Motion"}
    assert warm.segmenter.saved_work(labeled) is not None
    warm.submit(labeled, truth(labeled))
    warm.include(order[1])
    assert ids(warm.next()) == [order[-1]]
    assert order[1] in ids(warm.next(99))


@pytest.mark.parametrize("way", ["labelled", "leased", "skipped"])
def test_a_copy_of_a_case_is_worth_a_label_only_if_that_case_gets_none(warm, truth, way):
    studies, (best,) = warm.workspace.studies, ids(warm.next())
    for name in ("copy", "late"):
        shutil.copy(studies / f"{best}.nii.gz", studies / f"{name}.nii.gz")
    warm.score()
    (first,) = ids(warm.next())
    assert first in (alike := {best, "copy", "late"})
    if way == "labelled":
        warm.submit(first, truth(best))
    else:
        warm.next(lease=True) if way == "leased" else warm.skip(first)
    if way == "skipped":
        assert ids(warm.next())[0] in alike - {first}
    else:
        assert set(ids(warm.next(99))[-2:]) == alike - {first}


def test_a_case_put_first_counts_as_labelled_for_the_picks_behind_it(warm):
    studies, (best,) = warm.workspace.studies, ids(warm.next())
    shutil.copy(studies / f"{best}.nii.gz", studies / "copy.nii.gz")
    warm.score()
    (first,) = ids(warm.next())
    (other,) = {best, "copy"} - {first}
    warm.put_first(other)
    assert ids(warm.next(2))[1] != first


def test_an_exclusion_that_is_undone_leaves_the_queue_as_it_was(warm):
    order = ids(warm.next(99))
    warm.exclude(order[0], "Being checked")
    assert order[0] not in ids(warm.next(99))
    warm.include(order[0])
    assert ids(warm.next(99)) == order


def test_picks_go_on_when_a_class_is_added_after_the_scoring(warm):
    grown = Campaign.init(warm.workspace.studies, labels=f"{LABELS},colon", budget=4)
    assert "the model's doubt" in grown.next()[0].reason


def test_bad_requests(campaign):
    with pytest.raises(AsfosdaError, match="no strategy 'best'"):
        campaign.next(strategy="best")
    with pytest.raises(AsfosdaError, match="at least 1"):
        campaign.next(0)


def test_a_test_case_stays_one_through_an_exclusion(campaign):
    campaign.set_aside("target_000")
    campaign.exclude("target_000", "Being checked")
    campaign.include("target_000")
    assert campaign.status()["test"] == ["target_000"]
    campaign.include("target_000")
    assert campaign.status()["test"] == []
