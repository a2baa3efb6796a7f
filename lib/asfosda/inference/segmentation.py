"""From a scan to a mask on its own grid."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from asfosda.inference.tiling import predict
from asfosda.models.head import trained_probabilities
from asfosda.models.model import Model
from asfosda.store.classes import values_in
from asfosda.volumes.grid import Volume


def probabilities(model: Model, image: Tensor) -> Tensor:
    """Class probabilities of a preprocessed scan, on the model's grid."""
    return trained_probabilities(predict(model, image).logits, model.card)


def segment_scan(model: Model, scan: Volume, classes: Sequence[str]) -> Volume:
    """A mask with values 1..n in the order of `classes`. A class of the model that is not among them is background."""
    preprocessing = model.card.preprocessing
    channels = preprocessing.mask(probabilities(model, preprocessing.image(scan).to(model.device)), scan.grid)
    values = np.array([0, *values_in(classes, model.card.classes)], np.uint8)
    return Volume(values[channels], scan.affine)
