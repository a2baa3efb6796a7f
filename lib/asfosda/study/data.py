"""A study's data: split into a pool and test cases, and checked in full before anything trains."""

import filecmp
import hashlib
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from asfosda.errors import AsfosdaError
from asfosda.progress import track
from asfosda.volumes.dataset import Dataset, Pair
from asfosda.volumes.formats import scan_files, stem
from asfosda.volumes.grid import Volume
from asfosda.volumes.labels import read_label, values_present
from asfosda.volumes.reading import read_grid, read_scan

TEST_SHARE = 0.2


def case_id(pair: Pair) -> str:
    return stem(pair[0].name)


def true_label(data: Dataset, pair: Pair) -> Volume:
    """With values 1..n in the order of the data set's classes."""
    grid = read_grid(pair[0], str(pair[0]))
    return grid.holding(read_label(pair[1], grid, data.classes, names=data.names, name=str(pair[1])).array)


def link_scans(pairs: list[Pair], channels: int, folder: Path) -> None:
    """Fill `folder` with links to the scans alone, so that whatever works there has no way to a label."""
    folder.mkdir(parents=True, exist_ok=True)
    for scan, _ in pairs:
        for file in [scan] if scan.is_dir() else scan_files(scan, channels):
            if (link := folder / file.name).resolve() != file.resolve():  # Other runs may be reading it.
                link.unlink(missing_ok=True)
                link.symlink_to(file.absolute())


def _patient(pair: Pair, pattern: str | None) -> str:
    """The pattern's first group, or all that it matches. Without a match, the case is a patient of its own."""
    found = re.search(pattern, case_id(pair)) if pattern else None
    return (found[1] if found.re.groups else found[0]) or "" if found else case_id(pair)


def with_test_split(data: Dataset, patients: str | None, *, validation: bool) -> Dataset:
    """A fifth of the patients become the test cases if there are none. With `validation`, a fifth of the rest do."""
    data = data if data.test else _holding_out(data, patients)
    return _holding_out(data, patients) if validation else data


def _holding_out(data: Dataset, patients: str | None) -> Dataset:
    """No seed changes who is held out."""
    everyone = {_patient(pair, patients) for pair in data.training}
    if len(everyone) < 2:
        raise AsfosdaError(f"{data.folder} has too few patients to hold some out. Add scans, or check --patients.")
    in_order = sorted(everyone, key=lambda patient: hashlib.sha256(patient.encode()).digest())
    tested = set(in_order[: max(1, round(TEST_SHARE * len(everyone)))])
    test = [pair for pair in data.training if _patient(pair, patients) in tested]
    return replace(data, training=[pair for pair in data.training if pair not in test], test=test)


def leak_problems(source: Dataset, target: Dataset) -> list[str]:
    """A source that is pretrained on a test scan has seen its label."""
    scans = [scan for scan, _ in source.training if scan.is_file()]
    seen = [case_id(p) for p in target.test if p[0].is_file() and any(filecmp.cmp(p[0], s, False) for s in scans)]
    advice = "Pretrain on other scans, or give the data set a test split of its own."
    return [f"{source.folder} holds {len(seen)} of the test scans, such as {seen[0]}. {advice}"] if seen else []


def split_problems(data: Dataset, patients: str | None) -> list[str]:
    pairs = data.training + data.test
    counts = Counter(case_id(pair).casefold() for pair in pairs)
    problems = [f"{data.folder} has {count} cases called {name}." for name, count in counts.items() if count > 1]
    if patients:
        if unmatched := [case_id(pair) for pair in pairs if not re.search(patients, case_id(pair))]:
            problems.append(
                f"patients is {patients!r}, which does not match {len(unmatched)} cases, such as {unmatched[0]}."
            )
        pooled, tested = ({_patient(pair, patients) for pair in part} for part in (data.training, data.test))
        problems += [
            f"The patient {one} has scans in both the pool and the test split." for one in sorted(pooled & tested)
        ]
    return problems


def file_problems(data: Dataset, pairs: list[Pair], needed: tuple[str, ...] = ()) -> tuple[list[str], str]:
    """Every fault in these scans and labels, and a digest of their content. Some label must hold each of `needed`."""
    problems, content, seen = [], hashlib.sha256(), set()
    for pair in track(pairs, f"Checking {data.folder.name}"):
        if absent := [f"{path} does not exist." for path in pair if not path.exists()]:
            problems += absent
            continue
        try:
            scan, label = read_scan(pair[0], data.channels, str(pair[0])), true_label(data, pair).array
        except AsfosdaError as error:
            problems.append(str(error))
            continue
        seen |= {data.classes[value - 1] for value in values_present(label)}
        for part in (case_id(pair).encode(), scan.array.tobytes("F"), label.tobytes("F")):
            content.update(part)
    if not problems:
        problems += [f"No training label in {data.folder} holds {name}." for name in needed if name not in seen]
    return problems, content.hexdigest()
