import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from asfosda.volumes.pipelines import restoring
from asfosda.volumes.pipelines.resampling import resize
from asfosda.volumes.pipelines.resizing import Resizing


def organs(count, shape, seed):
    """Smooth logits, as a trained network gives."""
    seeds = torch.randn(1, count, 3, 4, 4, generator=torch.Generator().manual_seed(seed))
    return functional.interpolate(20 * seeds, shape, mode="trilinear")[0]


@given(st.tuples(*[st.integers(1, 40)] * 3), st.sampled_from([0.6, 1.0, 1.7, 3.0]), st.sampled_from([2, 5, 105]))
def test_the_winners_are_those_of_resampling_every_probability(shape, spacing, count):
    prepared = Resizing((spacing,) * 3).prepare(torch.rand(1, *shape).numpy(), torch.eye(4).numpy())
    logits = organs(count, prepared.image.shape[1:], seed=sum(shape))
    resampled = torch.stack([resize(plane, shape) for plane in logits.softmax(dim=0)])
    winners = prepared.winners(restoring.shortlist(logits))
    shortfall = resampled.amax(dim=0) - resampled.gather(0, winners[None].long())[0]
    assert winners.shape == shape
    assert (shortfall > 1e-3).float().mean() <= (0.02 if count > restoring.RANKS else 0.002)


def test_the_shortlist_does_not_grow_with_the_classes():
    few, many = (restoring.shortlist(organs(count, (8, 8, 8), 0)) for count in (14, 256))
    assert few.nbytes == many.nbytes
    assert torch.equal(restoring.winner(many), organs(256, (8, 8, 8), 0).argmax(dim=0).byte())
