"""What the baselines need to know about a scan."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from asfosda.inference.prediction import predict
from asfosda.inference.views import intensity_views
from asfosda.models.model import Model
from asfosda.query.baselines import lc, pent, pmar, ugtst
from asfosda.query.baselines.measured import ONE_PASS

PATCHES = 128
AT_VOXELS = {"pent": pent.at_voxels, "lc": lc.at_voxels, "pmar": pmar.at_voxels}
Measures = dict[str, np.ndarray]


def one_pass(model: Model, image: Tensor, seed: int) -> Measures:
    """The voxel means of three uncertainties, the embedding, and the features of evenly spaced bottleneck cells."""

    def uncertainties(logits: Tensor) -> Tensor:
        probabilities = logits.contiguous().softmax(dim=0)
        return torch.stack([measure(probabilities) for measure in AT_VOXELS.values()])

    prediction = predict(model, image, uncertainties)
    patches = prediction.cells[torch.linspace(0, len(prediction.cells) - 1, PATCHES).round().long()]
    means = dict(zip(AT_VOXELS, prediction.maps.mean(dim=(1, 2, 3)), strict=True))
    return {k: v.cpu().numpy() for k, v in (means | {"embedding": prediction.embedding, "patches": patches}).items()}


def over_intensity_views(model: Model, image: Tensor, seed: int) -> Measures:
    """UGTST's uncertainty and embedding, from the mean prediction over the views."""
    views, image = intensity_views(model.card, seed), image.to(model.device)
    probabilities = embedding = torch.zeros(())
    for view in views:
        prediction = predict(model, view.apply(image), lambda logits: logits.contiguous().softmax(dim=0))
        probabilities, embedding = probabilities + prediction.maps, embedding + prediction.embedding
    entropy = pent.at_voxels(probabilities / len(views)).cpu().numpy()
    return {"ugtst": np.array(ugtst.uncertainty(entropy)), "embedding": (embedding / len(views)).cpu().numpy()}


MEASURES: dict[str, Callable[..., Measures]] = {ONE_PASS: one_pass, "ugtst": over_intensity_views}
