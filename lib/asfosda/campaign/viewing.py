"""A scan as one file that a viewer can open."""

from pathlib import Path

from asfosda.campaign.cases import scan_digest, scan_path
from asfosda.store import files
from asfosda.store.workspace import Workspace
from asfosda.volumes.formats import scan_files
from asfosda.volumes.masks import write_nrrd
from asfosda.volumes.reading import read_scan


def viewer_file(workspace: Workspace, case_id: str) -> tuple[Path, str]:
    """The file and its SHA-256. A scan of several files, such as DICOM, gets a NRRD of its first channel."""
    path, digest = scan_path(workspace, case_id), scan_digest(workspace, case_id)
    if scan_files(path, workspace.channels) == [path]:
        return path, digest
    converted = workspace.uploads / f"scan-{digest}.nrrd"
    with workspace.lock("viewing"):
        if not converted.exists():
            scan = read_scan(path, workspace.channels)
            with files.atomic(converted) as temporary:
                write_nrrd(temporary, scan.grid.holding(scan.array[0]), encoding="raw")
        converted.touch()  # Housekeeping removes it an hour after its last use.
    return converted, files.digest(converted)
