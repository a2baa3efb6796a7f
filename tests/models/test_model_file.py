import json
import pickle

import pytest
import torch
from safetensors.torch import save_file

from asfosda import AsfosdaError
from asfosda.inference.prediction import predict
from asfosda.models.model import Model, load_model, save_model
from tests.support import tiny_card


@pytest.mark.parametrize("network", ["unet", "swin_unetr"])
def test_a_model_comes_back_whole(tmp_path, network):
    model, image = Model.untrained(tiny_card(network=network), seed=5), torch.rand(1, 4, 16, 16)
    save_model(model, tmp_path / "m")
    loaded = load_model(tmp_path / "m")
    assert loaded.card == model.card
    torch.testing.assert_close(predict(loaded, image).maps, predict(model, image).maps, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda weights, card: weights.popitem(), "1 of its tensors are missing"),
        (lambda weights, card: next(iter(weights.values())).fill_(torch.nan), "not finite"),
        (lambda weights, card: card.update(classes=["liver"], channels=[0, 1]), "misshapen"),
        (lambda weights, card: card.update(format_version=2), "format version 2"),
        (lambda weights, card: card.pop("patch"), "patch"),
    ],
)
def test_untrained_or_damaged_weights_are_never_loaded(tmp_path, damage, message):
    model = Model.untrained(tiny_card())
    weights, card = model.weights(), model.card.model_dump()
    damage(weights, card)
    save_file(weights, tmp_path / "m", {"asfosda": json.dumps(card)})
    with pytest.raises(AsfosdaError, match=message):
        load_model(tmp_path / "m")


def test_other_files_are_refused_by_name(tmp_path):
    (tmp_path / "model.pt").write_bytes(pickle.dumps({"weights": 1}))
    save_file({"weights": torch.ones(1)}, tmp_path / "bare.safetensors")
    for name, message in {"model.pt": "cannot be read", "bare.safetensors": "cannot be read", "x": "does not"}.items():
        with pytest.raises(AsfosdaError, match=f"{name} {message}"):
            load_model(tmp_path / name)
