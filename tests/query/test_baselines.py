"""What defines each query baseline, and what all of them promise."""

from math import log

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from asfosda.inference.prediction import predict
from asfosda.models.model import Model
from asfosda.query.baselines import BASELINES, lc, measuring, pent, pmar, ugtst
from asfosda.query.baselines.measured import Measured
from tests.support import tiny_card


def picks(name, wanted=1, taken=(), **measures):
    arrays = {key: np.array(values, float) for key, values in measures.items()}
    ids = list("abcdefghijklmnop")[: len(next(iter(arrays.values())))]
    return "".join(pick.id for pick in BASELINES[name].pick(Measured(ids, arrays, np.array(taken), wanted, 0)))


def test_the_three_voxel_measures_each_prefer_another_prediction():
    p = torch.tensor([[0.5, 0.5, 0, 0], [0.4, 0.35, 0.25, 0], [0.55, 0.15, 0.15, 0.15]]).T
    assert pent.at_voxels(p)[0] == pytest.approx(log(2))
    torch.testing.assert_close(lc.at_voxels(p), torch.tensor([0.5, 0.6, 0.45]))
    torch.testing.assert_close(pmar.at_voxels(p), torch.tensor([0, -0.05, -0.4]))
    measures = {"pent": pent.at_voxels(p), "lc": lc.at_voxels(p), "pmar": pmar.at_voxels(p)}
    assert [picks(name, **{k: v.tolist() for k, v in measures.items()})[0] for name in measures] == ["c", "b", "a"]


def test_one_pass_gives_the_voxel_means():
    model, image = Model.untrained(tiny_card()), torch.rand(1, 4, 16, 16)
    p, measured = predict(model, image).maps.softmax(0), measuring.one_pass(model, image, 0)
    assert measured["lc"] == pytest.approx(1 - p.amax(0).mean().item())
    assert measured["patches"].shape == (measuring.PATCHES, len(measured["embedding"]))


def test_coreset_keeps_away_from_the_labelled_and_from_its_own_picks():
    line = [[0], [1], [5], [9.5], [10]]
    assert picks("coreset", 2, [[0]], embedding=line) == "ec"
    assert picks("coreset", 2, [[10]], embedding=line) == "ac"


def test_maxrep_takes_the_representative_among_the_uncertain():
    east, north, west = [1, 0], [0, 1], [-1, 0]
    embedding = [west, east, east, north, east, east, north]
    assert picks("maxrep", 1, embedding=embedding, pent=[9, 8, 0, 0, 0, 0, 0]) == "b"
    assert picks("maxrep", 2, embedding=embedding, pent=[9, 8, 7, 6, 0, 0, 0]) == "bd"


def test_cent_prefers_the_case_whose_patches_span_the_clusters():
    kinds = np.eye(10)
    assert picks("cent", patches=[kinds[[0] * 10], kinds, kinds[[1, 2] * 5]]) == "bca"


def test_ugtst_ignores_the_confident_background():
    border = np.concatenate([np.full(50, 0.3), np.full(50, 0.7)])
    small, large = (np.concatenate([np.zeros(count), border]) for count in (1000, 100_000))
    assert ugtst.uncertainty(small) == ugtst.uncertainty(large) == pytest.approx(0.5)
    assert ugtst.uncertainty(np.zeros(10)) == 0


def test_ugtst_takes_the_centre_of_each_cluster_of_the_most_uncertain():
    places = [[0], [1], [2], [20], [21], [22], [23], [24], [100]]
    order = picks("ugtst", 2, embedding=places, ugtst=[9, 8, 7, 6, 5, 4, 3, 2, 1])
    assert (order[:2], set(order)) == ("bf", set("abcdefgh"))


@pytest.mark.parametrize("name", BASELINES)
@given(
    size=st.integers(1, 16), levels=st.sampled_from([1, 3, 1000]), wanted=st.integers(1, 20), taken=st.integers(0, 2)
)
def test_every_baseline_picks_distinct_cases_and_always_the_same(name, size, levels, wanted, taken):
    rng = np.random.default_rng(size)
    shapes = dict.fromkeys(("pent", "lc", "pmar", "ugtst"), ()) | {"embedding": (4,), "patches": (6, 4)}
    measures = {key: rng.integers(levels, size=(size, *shape)) for key, shape in shapes.items()}
    order = picks(name, wanted, np.ones((taken, 4)), **measures)
    assert min(size, wanted) <= len(order) == len(set(order))
    assert picks(name, wanted, np.ones((taken, 4)), **measures) == order
