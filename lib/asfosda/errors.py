"""Errors that a user can act on. The CLI prints them as one line, and the server answers with a 4xx."""

import sqlite3


class AsfosdaError(Exception):
    """Bad input. The message names the file or setting, the value found and what to do."""


class NotFoundError(AsfosdaError):
    """A case, label, model version or campaign that does not exist."""


class BusyError(AsfosdaError):
    """The request is fine, but other work holds what it needs."""


class TooLargeError(AsfosdaError):
    """Input past a stated limit."""


class UnreadableError(AsfosdaError):
    """A file that cannot be read as one 3D volume."""


class UnavailableError(UnreadableError):
    """A file that the system would not read just now. It may do so later."""


class PacsError(AsfosdaError):
    """The PACS did not give or take one thing."""


class PacsDownError(PacsError):
    """The PACS is out of reach or refuses us, so that asking for other things is of no use now."""


SCAN_ERRORS = (NotFoundError, TooLargeError, UnreadableError)
"""What reading one scan can raise. Work on the others goes on."""


class ProblemsError(AsfosdaError):
    """Several faults that were found together, each on a line of its own."""

    def __init__(self, outcome: str, problems: list[str]) -> None:
        super().__init__("\n".join([f"{outcome}:", *(f"- {' '.join(problem.splitlines())}" for problem in problems)]))


def one_line(error: BaseException, limit: int = 300) -> str:
    """A library's error message, fit to quote inside ours."""
    return " ".join(str(error).split())[:limit].rstrip(".") or type(error).__name__


EXPECTED = (AsfosdaError, OSError, sqlite3.OperationalError)
"""Bad input, or trouble with the disk. Anything else is a bug, and keeps its traceback."""


def explain(error: BaseException) -> str:
    """One of the `EXPECTED` errors, on one line unless it is a list."""
    if isinstance(error, ProblemsError):
        return str(error)
    if isinstance(error, AsfosdaError):
        return " ".join(str(error).splitlines())
    return f"A file could not be read or written: {one_line(error)}."
