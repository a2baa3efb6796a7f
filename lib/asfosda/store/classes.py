"""Class names: how they are listed and when two of them mean the same."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from asfosda.errors import AsfosdaError

MAX_CLASSES = 255  # Masks are stored as uint8.
BACKGROUND = "background"


def class_key(name: str) -> str:
    """The form in which names are compared: `Left kidney`, `left-kidney` and `left_kidney` are one class."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFC", name).strip().casefold())


def parse_classes(names: str | Iterable[str]) -> tuple[str, ...]:
    """Check a list of foreground classes, given as a sequence or as comma-separated text."""
    try:
        listed = [name.strip() for name in (names.rstrip(", ").split(",") if isinstance(names, str) else names)]
    except AttributeError, TypeError:
        raise AsfosdaError(f"{names!r} is not a list of class names.") from None
    if not listed or not all(listed):
        raise AsfosdaError(f"{names!r} has no class, or an empty class name. List them as in liver,spleen.")
    if len(listed) > MAX_CLASSES:
        raise AsfosdaError(f"labels lists {len(listed)} classes, and the limit is {MAX_CLASSES}.")
    seen: dict[str, str] = {}
    for name in listed:
        key = class_key(name)
        if re.search(r"[\x00-\x1f\x7f]", name):
            raise AsfosdaError(f"The class name {name!r} holds a control character. Remove it.")
        if key == BACKGROUND:
            raise AsfosdaError(f"labels lists {name!r}, which is always value 0. List foreground classes only.")
        if key in seen:
            raise AsfosdaError(f"labels has a duplicate class name: {seen[key]!r} and {name!r}. Remove one.")
        seen[key] = name
    return tuple(listed)


def values_in(classes: Sequence[str], names: Iterable[str]) -> list[int]:
    """The mask value, 1..n, that each name has among `classes`, or 0 where it is not one of them."""
    values = {class_key(name): value for value, name in enumerate(classes, start=1)}
    return [values.get(class_key(name), 0) for name in names]


def among(names: Sequence[str], others: Sequence[str]) -> tuple[str, ...]:
    """The names that are also in `others`."""
    return tuple(name for name, value in zip(names, values_in(others, names), strict=True) if value)


def without(names: Sequence[str], others: Sequence[str]) -> tuple[str, ...]:
    """The names that are not in `others`."""
    return tuple(name for name, value in zip(names, values_in(others, names), strict=True) if not value)


def numbered(classes: Sequence[str]) -> str:
    """`1 liver, 2 spleen`, for messages."""
    return ", ".join(f"{value} {name}" for value, name in enumerate(classes, start=1))
