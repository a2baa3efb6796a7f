"""Reports for people and for programs."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

lazy from asfosda.campaign.status import describe_classes


def report(data: Any, text: str | Iterable[str], *, as_json: bool) -> None:
    lines = [json.dumps(data, indent=2)] if as_json else [text] if isinstance(text, str) else map(_printable, text)
    print(*lines, sep="\n")


def _printable(line: str) -> str:
    """Names come from users' files, and must not steer the terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in line)


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> list[str]:
    cells = [[_cell(value) for value in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in cells]


def _cell(value: Any) -> str:
    return "-" if value is None else f"{value:.1f}" if isinstance(value, float) else str(value)


def status_lines(status: dict[str, Any]) -> Iterable[str]:
    yield describe_classes(status)
    yield (
        f"Cases: {status['cases']}, with {len(status['labeled'])} labelled of a budget of {status['budget']}, "
        f"and {status['scored']} of {status['unlabeled']} unlabelled ones scored."
    )
    for key, title in (("leased", "Leased"), ("drafts", "Drafts"), ("test", "Test cases"), ("excluded", "Excluded")):
        if status[key]:
            yield f"{title}: {_some(list(status[key]))}."
    if status["partial"]:
        yield f"Complete for some classes only: {_some(list(status['partial']))}."
    if pacs := status["pacs"]:
        yield f"PACS: {pacs['url']}, with {pacs['to_fetch']} series to fetch and {pacs['to_send']} labels to send."
    yield f"Model: version {status['model_version']} ({status['model_kind']})."
    if (run := status["training"]) and run["state"] in ("running", "stopped"):
        yield f"Training: {run['state']} at step {run['step']} of {run['steps']} ({run['stage']})."
    if status["labeled"]:
        yield from ("", *_class_table(status), "")
        yield f"Do more labels pay? {status['payoff']['text']}"
    yield from (f"Warning: {warning}" for warning in status["warnings"])
    yield from (f"Left out: {problem}" for problem in status["problems"])
    yield f"Next: {status['next_step']}"


def _class_table(status: dict[str, Any]) -> Iterable[str]:
    columns = {f"v{entry['model_version']} (n={entry['labels']})": entry["dice"] for entry in status["trend"][-6:]}
    if status["test_dice"]:
        columns["test cases"] = status["test_dice"]
    rows = [(name, n, *(dice.get(name) for dice in columns.values())) for name, n in status["labels_per_class"].items()]
    yield from table(("class", "labels", *columns), rows)
    if status["trend"]:
        yield "Each v column is that version's Dice on n labels that it had not been trained on."


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")


def stored_line(stored: dict[str, Any]) -> str:
    silent = f" It does not speak for {', '.join(stored['silent_about'])}." if stored["silent_about"] else ""
    contents = ", ".join(stored["contains"]) or "no class"
    return f"Stored the {stored['tag']} label of {stored['id']}, with {contents}.{silent}"
