import pytest
import torch
from torch import nn

from asfosda.inference.prediction import predict
from asfosda.models import kernels, optimizing
from asfosda.models.card import NetworkSpec
from asfosda.models.model import Model
from asfosda.models.optimizing import optimized
from asfosda.volumes.pipelines.transforms import Transforms
from asfosda.volumes.preprocessing import Preprocessing
from tests.support import tiny_card

IMAGE = torch.randn(1, 8, 16, 16, generator=torch.Generator().manual_seed(0))
RESIDUAL = tiny_card().network.arguments | {"res_block": True}
NETWORKS = {
    "DynUNet": RESIDUAL,
    "UNet": {"spatial_dims": 3, "channels": [4, 8, 8], "strides": [2, 2], "num_res_units": 2, "norm": "batch"},
    "SegResNet": {"init_filters": 8, "blocks_down": [1, 1], "blocks_up": [1], "norm": "batch"},
}


def used(name):
    """A model whose batch norms have statistics of their own."""
    model = Model.untrained(tiny_card(network=NetworkSpec(name=name, arguments=NETWORKS[name]), patch=(8, 16, 16)))
    with torch.no_grad():
        for _ in range(5):
            model.network.module.train()(3 * IMAGE[None] + 1)
    return model.to(torch.device("cpu"))


def norms(model):
    return sum(isinstance(layer, nn.BatchNorm3d) for layer in model.network.module.modules())


@pytest.mark.parametrize("name", NETWORKS)
def test_folding_changes_no_result_and_leaves_the_original_alone(name):
    model = used(name)
    before, count = predict(model, IMAGE), norms(model)
    fast = optimized(model, exact=True)
    torch.testing.assert_close(predict(fast, IMAGE).maps, before.maps, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(predict(fast, IMAGE).embedding, before.embedding, atol=1e-4, rtol=1e-4)
    assert norms(fast) < count == norms(model)


@pytest.mark.parametrize("name", NETWORKS)
def test_half_precision_stays_close_with_logits_in_full_precision(name, monkeypatch):
    monkeypatch.setattr(optimizing, "training_dtype", lambda _: torch.bfloat16)
    if not torch.cpu._is_avx512_bf16_supported():
        monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    model = used(name)
    fast, exact = predict(optimized(model), IMAGE).maps, predict(model, IMAGE).maps
    assert 0 < (fast - exact).abs().mean() < 0.03 * exact.std()
    assert not torch.equal(fast, fast.bfloat16().float())


def test_another_tools_model_is_exact_until_it_is_adapted(monkeypatch):
    monkeypatch.setattr(optimizing, "training_dtype", lambda _: torch.bfloat16)
    card = tiny_card(preprocessing=Preprocessing(orientation="RAS", pipeline=Transforms(())))
    assert optimized(Model.untrained(card)).dtype == torch.float32
    assert optimized(Model.untrained(card.model_copy(update={"adapted": True}))).dtype == torch.bfloat16


@pytest.mark.parametrize("shape", [(1, 3, 6, 8, 8), (2, 3, 6, 8, 8), (2, 3, 2, 1, 8)])
@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.Conv3d(3, 4, 3, 1, 1),
        lambda: nn.Conv3d(3, 4, 1),
        lambda: nn.Conv3d(3, 4, 1, 1, 1),
        lambda: nn.ConvTranspose3d(3, 4, 3, 2, 1, 1),
    ],
)
def test_our_kernels_give_torchs_outputs_and_gradients(build, shape, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    layer, x = build(), torch.randn(shape, requires_grad=True)

    def both():
        output = layer(x.to(memory_format=torch.channels_last_3d))
        return output, torch.autograd.grad(output.sin().sum(), [x, layer.weight, layer.bias])

    expected = both()
    kernels.choose_kernels(layer)
    assert type(layer).__module__ == kernels.__name__
    torch.testing.assert_close(both(), expected, atol=1e-4, rtol=1e-4)
