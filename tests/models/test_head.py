import math

import pytest
import torch

from asfosda.inference.prediction import predict
from asfosda.models.card import NetworkSpec, Tiling
from asfosda.models.head import grow_head
from asfosda.models.matching import apply_mapping
from asfosda.models.model import Model
from tests.support import tiny_card

IMAGE = torch.randn(1, 14, 16, 16, generator=torch.Generator().manual_seed(0))
STAGES = {"n_stages": 2, "features_per_stage": [4, 8], "kernel_sizes": 3, "strides": [1, 2], "conv_op": "Conv3d"}
STAGES |= {
    "n_conv_per_stage_decoder": 1,
    "norm_op": "InstanceNorm3d",
    "norm_op_kwargs": {},
    "nonlin": "ReLU",
    "nonlin_kwargs": {},
}
UNET = {"spatial_dims": 3, "channels": [4, 8, 8], "strides": [2, 2]}
OTHERS = [
    ("UNet", UNET),
    ("UNet", UNET | {"num_res_units": 2, "norm": "batch"}),
    ("SegResNet", {"blocks_down": [1, 1], "blocks_up": [1], "dropout_prob": 0.2}),
    ("UNETR", {"img_size": [16, 16, 32], "feature_size": 4, "hidden_size": 12, "mlp_dim": 8, "num_heads": 2}),
    ("PlainConvUNet", STAGES | {"n_conv_per_stage": 1}),
    ("ResidualEncoderUNet", STAGES | {"n_blocks_per_stage": 1}),
]
CARDS = [tiny_card(), tiny_card(network="swin_unetr")]
CARDS += [
    tiny_card(patch=(16, 16, 32), tiling=Tiling()).model_copy(
        update={"network": NetworkSpec(name=name, arguments=given)}
    )
    for name, given in OTHERS
]


@pytest.mark.parametrize("card", CARDS, ids=lambda card: card.network.name)
def test_growing_by_name_changes_no_known_probability_nor_the_embedding(card):
    source = Model.untrained(card)
    grown = grow_head(source, ["kidney", "Spleen", "aorta", "liver"])
    assert grown.card.untrained == grown.card.new_classes == ("kidney", "aorta")
    before, after = predict(source, IMAGE), predict(grown, IMAGE)
    torch.testing.assert_close(after.maps.softmax(0)[[4, 2]], before.maps.softmax(0)[[1, 2]], atol=1e-4, rtol=0)
    torch.testing.assert_close(
        after.maps.softmax(0)[[0, 1, 3]], before.maps.softmax(0)[[0, 0, 0]] / 3, atol=1e-4, rtol=0
    )
    assert before.embedding.ndim == 1
    torch.testing.assert_close(after.embedding, before.embedding, atol=1e-4, rtol=0)


def test_the_bias_is_shared_out():
    source = Model.untrained(tiny_card())
    source.network.last_convolution.bias.data = torch.tensor([1.0, 2.0, 3.0])
    bias = grow_head(source, ["spleen", "kidney", "liver"]).network.last_convolution.bias
    assert bias.tolist() == pytest.approx([1 - math.log(2), 2, 3, 1 - math.log(2)])


def test_merged_classes_add_up_and_dropped_ones_join_the_background():
    source = Model.untrained(tiny_card(["kidney_left", "colon", "kidney_right", "hepar", "lung"]))
    p = predict(source, IMAGE).maps.softmax(0)
    mapping = {"Kidney Left": "kidney", "kidney_right": "kidney", "hepar": "liver", "lung": "background"}
    source.card = apply_mapping(source.card, mapping, ["liver", "kidney"])
    merged = predict(grow_head(source, ["liver", "kidney"]), IMAGE).maps.softmax(0)
    torch.testing.assert_close(merged, torch.stack([p[0] + p[2] + p[5], p[4], p[1] + p[3]]))
