import math

import pytest
import torch

from asfosda.inference.tiling import predict
from asfosda.models.head import grow_head, trained_probabilities
from asfosda.models.model import Model
from tests.support import tiny_card

IMAGE = torch.randn(4, 16, 16, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("network", ["unet", "swin_unetr"])
def test_growing_by_name_changes_no_known_probability(network):
    source = Model.untrained(tiny_card(("liver", "spleen"), network))
    grown = grow_head(source, ["kidney", "Spleen", "aorta", "liver"])
    assert grown.card.untrained == grown.card.new_classes == ("kidney", "aorta")
    before, logits = predict(source, IMAGE).logits.softmax(0), predict(grown, IMAGE).logits
    torch.testing.assert_close(logits.softmax(0)[[4, 2]], before[[1, 2]])
    torch.testing.assert_close(logits.softmax(0)[[0, 1, 3]], before[[0, 0, 0]] / 3)
    folded = trained_probabilities(logits, grown.card)
    torch.testing.assert_close(folded[[0, 4, 2]], before)
    assert not folded[[1, 3]].any()


def test_the_bias_is_shared_out():
    source = Model.untrained(tiny_card())
    source.network.head.bias.data = torch.tensor([1.0, 2.0, 3.0])
    bias = grow_head(source, ["spleen", "kidney"]).network.head.bias
    assert bias.tolist() == pytest.approx([1 - math.log(2), 3, 1 - math.log(2)])
