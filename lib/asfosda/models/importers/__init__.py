"""Source models from other tools. Their files are read as data, and no code in them is run."""

import zipfile
from importlib.resources import as_file
from pathlib import Path

from asfosda.errors import AsfosdaError, NotFoundError, one_line
from asfosda.models.card import Provenance
from asfosda.models.head import grow_head
from asfosda.models.importers import bundle, description, nnunet
from asfosda.models.model import Model, is_own_file, load_model
from asfosda.store import files
from asfosda.store.classes import without

FROM_OTHERS_FILES = (OSError, ValueError, TypeError, LookupError, AttributeError, RuntimeError, zipfile.BadZipFile)


def import_source(path: Path) -> Model:
    """Any supported source model, with its provenance. What cannot be honoured is refused by name."""
    if not path.exists():
        raise NotFoundError(f"The source model {path} does not exist.")
    if is_own_file(path):
        return _as_source(load_model(path), path)
    try:
        if results := nnunet.locate(path):
            model = nnunet.load(*results)
        elif root := bundle.locate(path):
            if bundle.is_exported(root):
                with as_file(root / bundle.OWN_MODEL) as file:
                    return import_source(file)
            model = bundle.load(root)
        else:
            model = description.load(description.locate(path))
        _check_growth(model)
    except FROM_OTHERS_FILES as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else one_line(error, limit=600)
        raise AsfosdaError(f"{path} cannot be used as a source model: {cause}.") from error
    return model


def _as_source(model: Model, path: Path) -> Model:
    """Our own model, starting over: all that it has learned is now known, and its licence stays with it."""
    card = model.card
    source = Provenance(
        kind="ASFOSDA model", name=path.name, sha256=files.digest(path), licence=card.source and card.source.licence
    )
    model.card = card.model_copy(update={"source": source, "source_classes": without(card.classes, card.untrained)})
    return model


def _check_growth(model: Model) -> None:
    """Run one patch, before and after growing the head, so that nothing fails later or changes in silence."""
    if model.network.last_convolution.bias is None:
        raise ValueError("its last convolution has no bias, so its head cannot grow")
    before = model.probe()[0]
    if before.shape[2:] != model.card.patch:
        raise ValueError(f"its network does not return a patch of {model.card.patch} at the same size")
    after = grow_head(model, (*model.card.classes, "\0")).probe()[0]
    if (after[:, 1:-1] - before[:, 1:]).abs().max() > 1e-3 * (1 + before.abs().max()):
        raise ValueError("its head normalises across classes, so it cannot grow without changing the known ones")
