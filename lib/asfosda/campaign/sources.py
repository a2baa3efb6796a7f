"""A source model, made ready for one campaign: its classes matched and its orientation settled."""

import hashlib
import json
from collections import Counter
from contextlib import suppress
from pathlib import Path

from asfosda.errors import AsfosdaError
from asfosda.models.matching import apply_mapping, refuse_near_misses
from asfosda.models.model import Model
from asfosda.store.settings import Settings
from asfosda.volumes.formats import find_scans
from asfosda.volumes.reading import read_grid

SCANS_TO_ASK = 50


def with_orientation(model: Model, orientation: str | None) -> Model:
    """State how the model's training files were stored. A model that says so itself must agree."""
    own = model.card.preprocessing
    if own.orientation and orientation and own.orientation != orientation:
        raise AsfosdaError(
            f"The setting 'orientation' is {orientation}, but the model turns scans to {own.orientation}. Leave it out."
        )
    preprocessing = own.model_copy(update={"orientation": own.orientation or orientation})
    model.card = model.card.model_copy(update={"preprocessing": preprocessing})
    return model


def fingerprint(source: Model) -> str:
    """Of a model as imported. It changes with its weights, and with what its configs say about them."""
    document = source.card.model_dump(mode="json", exclude={"source": {"name", "licence"}, "statistics": True})
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()


def fit_to_campaign(model: Model, settings: Settings, studies: Path) -> str | None:
    """Apply the settings to the source. Returns a note if its orientation had to be assumed."""
    with_orientation(model, settings.orientation)
    model.card = apply_mapping(model.card, settings.mapping, settings.labels)
    refuse_near_misses(settings.labels, model.card.classes)
    if model.card.preprocessing.orientation:
        return None
    # The model's own tool would take each scan as stored. One orientation for all keeps left and right consistent.
    orientation = _usual_orientation(studies, model.card.inputs)
    with_orientation(model, orientation)
    return (
        f"The source model does not say how its training scans were oriented. {orientation} is assumed, as most scans "
        "here are stored. If the first mask looks mirrored or poor, set 'orientation' before submitting a label."
    )


def _usual_orientation(studies: Path, channels: int) -> str:
    seen: Counter[str] = Counter()
    for name in list(find_scans(studies, channels))[:SCANS_TO_ASK]:
        with suppress(AsfosdaError):
            seen[read_grid(studies / name).orientation] += 1
    if not seen:
        raise AsfosdaError(
            "The source model does not say how its training scans were oriented, and there are no scans to go by. "
            "Set 'orientation', as in RAS or LPS."
        )
    return seen.most_common(1)[0][0]
