"""Equations 7 to 10 against cases worked out by hand, and what every strategy promises."""

from dataclasses import replace
from math import sqrt

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import quantile_transform

from asfosda.query.discrepancy import by_discrepancy, cdd, group_size, sdd
from asfosda.query.pool import Pool, cdu
from asfosda.query.strategies import OF_RECIPE, PLAIN

EAST, NORTH, NORTHEAST, WEST = [2.0, 0], [0, 3.0], [1.0, 1], [-1.0, 0]
EIGHTH_TURN = 1 - 1 / sqrt(2)


def test_equation_7_is_a_sum_of_scaled_ranks():
    result = cdu(np.array([0.1, 5.0, 0.2, 0.3, 0.25]), np.array([3e-9, 1e-9, 5e-9, 4e-9, 2e-9]))
    np.testing.assert_allclose(result, [0 + 0.5, 1 + 0, 0.25 + 1, 0.75 + 0.75, 0.5 + 0.25])


@given(st.lists(st.integers(0, 999), min_size=1, max_size=30, unique=True))
def test_equation_7_is_scikit_learns_quantile_transform(values):
    scores = np.array(values, float)
    expected = quantile_transform(scores[:, None], n_quantiles=len(scores), subsample=None)[:, 0]
    np.testing.assert_allclose(cdu(scores, np.zeros(len(scores))), expected, atol=1e-6)


def test_equation_7_gives_ties_their_middle_rank_except_at_the_ends():
    np.testing.assert_allclose(cdu(np.array([0, 0, 1, 1, 2, 2]), np.zeros(6)), [0, 0, 0.5, 0.5, 1, 1])


def test_equation_8_mean_distance_to_the_prototypes():
    np.testing.assert_allclose(cdd(np.array([EAST, NORTHEAST, WEST]), np.array([EAST, NORTH])), [0.5, EIGHTH_TURN, 1.5])


def test_equation_9_mean_distance_to_the_other_candidates():
    np.testing.assert_allclose(sdd(np.array([EAST, NORTH, WEST])), [(1 + 2) / 2, (1 + 1) / 2, (2 + 1) / 2])


def test_equation_10_candidates_are_taken_by_falling_cpd():
    embeddings = np.array([EAST, EAST, EAST, WEST, NORTH, WEST, EAST])
    pool = Pool(list("abcdefg"), np.arange(7.0), np.arange(7.0), embeddings, budget=3)
    picks = by_discrepancy(pool)
    assert [pick.id for pick in picks] == ["f", "e", "g"]
    assert [pick.figures["cpd"] for pick in picks] == pytest.approx([2 + 1.5, 1 + 1, 0 + 1.5])
    assert "CDD 2" in picks[0].reason


@pytest.mark.parametrize(("pool", "budget", "k"), [(113, 6, 23), (20, 6, 6), (9, 1, 2), (9, 6, 4), (3, 1, 1)])
def test_group_size(pool, budget, k):
    assert group_size(pool, budget) == k


def test_a_small_pool_falls_back_to_cdu():
    pool = Pool(list("abc"), np.array([1.0, 3, 2]), np.array([1.0, 3, 2]), np.eye(3), budget=1)
    assert [pick.id for pick in by_discrepancy(pool)] == ["b", "c", "a"]


def test_the_plain_orders():
    pool = Pool(list("abcd"), np.array([4.0, 1, 3, 2]), np.array([1.0, 4, 3, 2]), np.eye(4), budget=1)
    orders = {name: "".join(pick.id for pick in PLAIN[name](pool)) for name in ("cau", "ceu", "cdu")}
    assert orders == {"cau": "acdb", "ceu": "bcda", "cdu": "cabd"}


@pytest.mark.parametrize("strategy", (OF_RECIPE | PLAIN).values(), ids=OF_RECIPE | PLAIN)
@given(size=st.integers(1, 40), levels=st.sampled_from([1, 3, 1000]), budget=st.integers(1, 50))
def test_every_strategy_picks_distinct_cases_whatever_the_scale(strategy, size, levels, budget):
    rng = np.random.default_rng(size)
    cau, ceu = rng.integers(levels, size=(2, size)).astype(float)
    pool = Pool([f"case {i}" for i in range(size)], cau, ceu, rng.integers(levels, size=(size, 4)), budget)
    pool = replace(pool, organs=rng.integers(levels, size=(size, 3, 3)), thumbnails=pool.embeddings)
    picks = strategy(pool)
    ids = [pick.id for pick in picks]
    assert 0 < len(ids) == len(set(ids) & set(pool.ids))
    assert all(pick.reason and np.isfinite(list(pick.figures.values())).all() for pick in picks)
    rescaled = replace(pool, cau=cau * 1e-9, ceu=ceu**2 + 5, embeddings=pool.embeddings * 4)
    assert [pick.id for pick in strategy(rescaled)] == ids
