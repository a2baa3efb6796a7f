from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asfosda.query import coverage
from asfosda.query.coverage import by_coverage, doubt_weights
from asfosda.query.pool import Pool


def pool_at(places, doubts=0.1):
    """Cases on a line, each with one organ of the same size."""
    ids, zeros = [str(n) for n in range(len(places))], np.zeros(len(places))
    organs = np.stack(np.broadcast_arrays(500, doubts, zeros), axis=-1)[:, None]
    return Pool(ids, zeros, zeros, zeros[:, None], 3, organs=organs, thumbnails=np.c_[places])


def picked(pool, taken):
    return [int(pick.id) for pick in by_coverage(replace(pool, taken=taken))]


def test_the_middle_of_the_largest_unlabelled_group_comes_first_and_an_outlier_later():
    places = [0.1, -0.1, 0.2, 9, 10, 11, 9.5, 10.5, -9, -10, -11, -25]
    order = picked(pool_at(places), pool_at([0]))
    assert order[:2] == [4, 9]
    assert order.index(11) < min(order.index(near_copy) for near_copy in (0, 1, 2))
    assert picked(pool_at(places), pool_at([0, 10]))[0] == 9


def test_a_scan_without_the_organ_waits_unless_others_are_like_it():
    def first(failed):
        pool = pool_at([*np.linspace(-1, 1, 12), *[-4] * failed], [0.02] * 11 + [0.1] * (1 + failed))
        pool.organs[12:] = 0
        return picked(pool, pool_at([0]))[0]

    assert first(failed=1) < 12
    assert first(failed=3) == 12


def test_the_last_unlabelled_case_holds_all_the_doubt():
    (pick,) = by_coverage(replace(pool_at([1]), taken=pool_at([0, 2])))
    assert pick.figures["doubt_share"] == 1


def test_of_two_like_groups_the_more_doubtful_comes_first():
    places = [-10, -11, 10, 11]
    assert picked(pool_at(places, [0.1, 0.1, 0.2, 0.2]), pool_at([0]))[0] in (2, 3)
    assert picked(pool_at(places, [0.2, 0.2, 0.1, 0.1]), pool_at([0]))[0] in (0, 1)


@pytest.mark.parametrize(("column", "other"), [(0, 2000), (2, 1.5)], ids=["size", "brightness"])
def test_scans_whose_organ_differs_from_the_labelled_one_come_before_a_larger_group_that_does_not(column, other):
    pool = pool_at([0] * 7)
    pool.organs[5:, 0, column] = other
    assert picked(pool, pool_at([0]))[0] == 5


def test_a_class_that_is_not_found_has_the_usual_brightness():
    points = coverage.places(np.zeros((3, 1)), np.c_[[10, 10, 0]], np.c_[[2.0, 4.0, 0.0]])
    np.testing.assert_allclose(points[:, 2], [-1.225, 1.225, 0], atol=0.001)


def test_doubt_does_not_grow_with_size_and_a_rare_class_counts_in_full():
    voxels = np.array([[0, 0], [1000, 0], [2000, 40], [1500, 1]])
    weights = doubt_weights(voxels, 0.1 * (voxels > 0))
    np.testing.assert_allclose(weights[:, 0], 0.025)
    np.testing.assert_allclose(weights[:, 1], [0, 0, 0.091, 0.009], atol=0.001)


@given(st.integers(1, 50), st.integers(0, 3), st.integers(0, 10_000), st.booleans())
def test_a_round_holds_each_case_once_whatever_the_model_finds(monkeypatch, size, labelled, seed, blind):
    monkeypatch.setattr(coverage, "SAMPLE", 40)
    rng = np.random.default_rng(seed)
    pool, taken = (pool_at(rng.integers(5, size=n), rng.random(n)) if n else None for n in (size, labelled))
    picks = by_coverage(replace(pool, taken=taken, organs=pool.organs * (not blind)))
    assert len({pick.id for pick in picks}) == len(picks) == min(size, coverage.ROUND)
    assert all(pick.figures["doubt_share"] == pytest.approx(0.5, abs=0.501) for pick in picks)
