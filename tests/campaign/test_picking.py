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
    assert "no free case has been scored yet" in campaign.next()[0].reason
    campaign.score()
    assert "CPD" in campaign.next()[0].reason
    assert campaign.next()[0].reason.endswith("aorta.")
    assert "rest on a model that cannot see" in campaign.next()[0].reason
    campaign.train(score=False)
    assert "from model version 1; those of version 2 are not ready" in campaign.next()[0].reason
    campaign.score()
    assert "not ready" not in campaign.next()[0].reason


def test_candidates_are_taken_in_one_round_and_then_recomputed(warm, truth):
    def one_round(taken):
        rows = warm.workspace.db.rows("SELECT * FROM scores JOIN cases ON id = case_id ORDER BY lot")
        rows = [row for row in rows if row["id"] not in taken]
        cau, ceu = (np.array([row[name] for row in rows]) for name in ("cau", "ceu"))
        embeddings = np.array([np.frombuffer(row["embedding"], "<f4") for row in rows])
        return ids(by_discrepancy(Pool([row["id"] for row in rows], cau, ceu, embeddings, budget=3)))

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
    assert ids(warm.next(99)) == [labeled, order[-1], *order[2:-1], order[0]]
    assert warm.status()["excluded"] == {order[1]: "Motion"}
    assert warm.segmenter.saved_work(labeled) is not None
    warm.submit(labeled, truth(labeled))
    warm.include(order[1])
    assert ids(warm.next(2)) == [order[-1], order[1]]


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
