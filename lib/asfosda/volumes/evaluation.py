"""Comparing predicted masks with true labels, class by class and by name."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from asfosda.errors import AsfosdaError, NotFoundError
from asfosda.progress import track
from asfosda.store.classes import among, parse_classes, without
from asfosda.volumes.dataset import DESCRIPTION, class_names
from asfosda.volumes.formats import find_volumes, stem, without_channel
from asfosda.volumes.labels import Names, by_position, own_names, read_label
from asfosda.volumes.masks import read_notes
from asfosda.volumes.metrics import dice, hausdorff95
from asfosda.volumes.reading import read_grid

METRICS = ("dice", "hd95")
ERRORS = ("missed", "false_positive")
Classes = str | Sequence[str]


def evaluate(
    predictions: str | Path, truth: str | Path, *, labels: Classes | None = None, known: Classes | None = None
) -> dict[str, Any]:
    """Dice (0 to 100) and 95HD (mm) for each case and class, and their means for known, new and all classes.

    Each class also has the number of cases in which it was `missed` wholly, and in which it was a `false_positive`.

    `predictions` and `truth` are two folders or two files. Every true label needs a prediction. A file's values are
    named by the file itself, or else by `labels`, a `dataset.json` beside the truth, or the other file's names.
    `known` lists the source model's classes, for predictions that do not say.
    """
    predictions, truth = Path(predictions), Path(truth)
    pairs = _pairs(predictions, truth)
    given = by_position(parse_classes(labels)) if labels is not None else None
    truth_names = given or _dataset_names(truth)
    first_prediction, first_truth = next(iter(pairs.values()))
    predicted_names = own_names(first_prediction) or truth_names or own_names(first_truth)
    if not predicted_names:
        raise AsfosdaError(f"Neither {first_prediction} nor {first_truth} names its classes. List them with --labels.")
    named = list((own_names(first_truth) or truth_names or {}).values())
    classes = (*predicted_names.values(), *without(named, list(predicted_names.values())))
    known_classes = read_notes(first_prediction).get("known", []) if known is None else parse_classes(known)
    cases = {
        case: _measure(pairs[case], classes, predicted_names, truth_names or predicted_names)
        for case in track(list(pairs), "Evaluating")
    }
    by_class = {name: _summary([results[name] for results in cases.values()]) for name in classes}
    groups = {"known": among(classes, known_classes), "new": without(classes, known_classes), "all": classes}
    means = {
        group: _means(by_class[name] for name in names) | {"classes": list(names)} for group, names in groups.items()
    }
    return {**means, "classes": by_class, "cases": cases}


def _pairs(predictions: Path, truth: Path) -> dict[str, tuple[Path, Path]]:
    for path in (predictions, truth):
        if not path.exists():
            raise NotFoundError(f"{path} does not exist.")
    if predictions.is_file() and truth.is_file():
        return {stem(truth.name): (predictions, truth)}
    predicted, true = (
        {stem(path.name): path} if path.is_file() else {stem(name): path / name for name in find_volumes(path)}
        for path in (predictions, truth)
    )
    predicted = {without_channel(case): path for case, path in predicted.items()} | predicted
    if predictions.is_file():
        true = {case: path for case, path in true.items() if case in predicted}
    if not true:
        raise NotFoundError(f"{truth} holds no labels for {predictions}.")
    if missing := [case for case in true if case not in predicted]:
        raise NotFoundError(f"{predictions} has no prediction for {len(missing)} labels: {', '.join(missing[:10])}.")
    return {case: (predicted[case], path) for case, path in true.items()}


def _dataset_names(truth: Path) -> dict[int, str] | None:
    folder = truth.absolute() if truth.is_dir() else truth.absolute().parent
    return next((class_names(near) for near in (folder, folder.parent) if (near / DESCRIPTION).is_file()), None)


def _measure(pair: tuple[Path, Path], classes: Sequence[str], *defaults: Names) -> dict[str, dict[str, Any]]:
    grid = read_grid(pair[1], str(pair[1]))
    predicted, true = (
        read_label(path, grid, classes, names=own_names(path) or names, name=str(path)).array
        for path, names in zip(pair, defaults, strict=True)
    )
    complete = read_notes(pair[1]).get("complete", classes)
    overlaps = dice(predicted, true, len(classes))
    results: dict[str, dict[str, Any]] = {}
    for value, name in by_position(classes).items():
        measured = among([name], complete) and not math.isnan(overlaps[value - 1])
        figures = (
            (float(overlaps[value - 1]), hausdorff95(predicted == value, true == value, grid)) if measured else None
        )
        results[name] = dict(zip(METRICS, figures or (None, None), strict=True))
        if figures and not figures[0]:
            results[name]["error"] = "missed" if (true == value).any() else "false_positive"
    return results


def _summary(results: Sequence[dict[str, Any]]) -> dict[str, Any]:
    return _means(results) | {kind: sum(result.get("error") == kind for result in results) for kind in ERRORS}


def _means(results: Iterable[dict[str, Any]]) -> dict[str, Any]:
    measured = [result for result in results if result["dice"] is not None]
    return {metric: fmean(result[metric] for result in measured) if measured else None for metric in METRICS}
