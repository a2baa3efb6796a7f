"""Matching a source model's classes to a campaign's."""

import re
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher

from asfosda.errors import AsfosdaError
from asfosda.models.card import ModelCard
from asfosda.store.classes import BACKGROUND, among, class_key, values_in, without

SIMILAR = 0.75
SIDES = {"left": "left", "l": "left", "right": "right", "r": "right"}


def mapped_classes(source: Sequence[str], mapping: Mapping[str, str], classes: Sequence[str]) -> list[str]:
    """What each of the source's classes becomes."""
    if unknown := without(list(mapping), source):
        raise AsfosdaError(f"mapping names {unknown[0]!r}, but the source's classes are {', '.join(source)}.")
    if unknown := without(list(mapping.values()), (*classes, BACKGROUND)):
        raise AsfosdaError(f"mapping leads to {unknown[0]!r}, which is neither in labels nor {BACKGROUND!r}.")
    targets = {class_key(name): target for name, target in mapping.items()}
    renamed = [targets.get(class_key(name), name) for name in source]
    if not without(renamed, [BACKGROUND]):
        raise AsfosdaError("mapping drops every class of the source. Keep one, or start from the source 'none'.")
    return renamed


def apply_mapping(card: ModelCard, mapping: Mapping[str, str], classes: Sequence[str]) -> ModelCard:
    """Rename, merge and drop the source's classes as `mapping` says."""
    renamed = mapped_classes(card.classes, mapping, classes)
    kept = tuple({class_key(name): name for name in without(renamed, [BACKGROUND])}.values())
    values = [0, *values_in(kept, renamed)]
    known = among(kept, [new for old, new in zip(card.classes, renamed, strict=True) if old not in card.untrained])
    channels = tuple(values[value] for value in card.channels)
    return card.model_copy(
        update={"classes": kept, "channels": channels, "source_classes": known, "untrained": without(kept, known)}
    )


def refuse_near_misses(classes: Sequence[str], source: Sequence[str], *, settled: bool = False) -> None:
    """Stop where a new class looks like a source class that would go unused: it would be learned again from nothing.

    Once a campaign is `settled`, its mapping can no longer change.
    """
    for new in without(classes, source):
        if alike := [old for old in without(source, classes) if _alike(new, old)]:
            same, other = (",".join(f"{old}={target}" for old in alike) for target in (new, BACKGROUND))
            remap = f"Or set mapping to {same!r} or, if the class is really new, to {other!r}."
            raise AsfosdaError(
                f"The class {new!r} is not in the source model, but looks like its {' and '.join(map(repr, alike))}. "
                f"Correct the spelling. {'If the class is really new, name it more distinctly.' if settled else remap}"
            )


def _alike(new: str, old: str) -> bool:
    """Other sides, numbers or words make another organ, as in rib_left_2 or superior_vena_cava. Letters do not."""
    (new_words, new_side, new_numbers), (old_words, old_side, old_numbers) = _parts(new), _parts(old)
    if new_numbers != old_numbers or (new_side and new_side != old_side):
        return False
    one = "".join(word for word in new_words if word not in old_words)
    other = "".join(word for word in old_words if word not in new_words)
    return _is_typo(one, other) or (not other and any(_is_typo(one, side) for side in old_side - new_side))


def _is_typo(one: str, other: str) -> bool:
    return sorted(one) == sorted(other) or SequenceMatcher(None, one, other).ratio() >= SIMILAR


def _parts(name: str) -> tuple[list[str], set[str], list[int]]:
    """A name's words, sides and numbers, however they are joined."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)
    words = re.findall(r"[^\W\d_]+", re.sub(r"(left|right)", r"_\1_", class_key(spaced)))
    sides = {SIDES[word] for word in words if word in SIDES}
    return [word for word in words if word not in SIDES], sides, [int(digits) for digits in re.findall(r"\d+", name)]
