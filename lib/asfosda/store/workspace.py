"""Where a campaign keeps its state."""

from contextlib import AbstractContextManager
from pathlib import Path

from filelock import FileLock

from asfosda.errors import NotFoundError
from asfosda.store.database import Database
from asfosda.store.files import staged
from asfosda.store.settings import Settings

DEFAULT_FOLDER = ".asfosda"
DATABASE_FILE = "campaign.sqlite"


class Workspace:
    """A studies folder, the workspace folder that goes with it, and the database inside."""

    def __init__(self, studies: Path, folder: Path) -> None:
        self.studies = studies
        self.folder = folder
        self.cache = folder / "cache"
        self.masks = self.cache / "masks"
        self.runs = folder / "runs"
        self.uploads = folder / "uploads"
        self.log_file = folder / "server.log"
        self.labels = studies / "labels"
        self.db = Database(folder / DATABASE_FILE)

    @property
    def settings(self) -> Settings:
        return Settings.model_validate(self.db.get("settings"))

    @property
    def channels(self) -> int:
        """How many channels each scan has."""
        return self.db.get("channels")

    def has_model(self, version: int) -> bool:
        """False only for version 0 of a campaign with no source."""
        return version > 0 or self.settings.has_source

    def scratch(self, suffix: str) -> AbstractContextManager[Path]:
        """A temporary file inside the workspace, so that patient data goes nowhere else."""
        return staged(self.uploads / f"scratch{suffix}")

    def model_file(self, version: int) -> Path:
        return self.folder / "models" / f"v{version:04d}.safetensors"

    def lock(self, name: str) -> FileLock:
        """A lock across processes, which the system frees when its holder dies."""
        return FileLock(self.folder / f"{name}.lock")


def locate(studies: Path, folder: Path | None) -> Path:
    """The workspace folder: the one given, the one that the studies folder points to, or the default."""
    if not studies.is_dir():
        raise NotFoundError(f"The studies folder {studies} does not exist.")
    if folder is not None:
        return folder.expanduser().resolve()
    default = studies / DEFAULT_FOLDER
    return Path(default.read_text(encoding="utf-8").strip()) if default.is_file() else default


def point_to(studies: Path, folder: Path) -> None:
    """Leave the path of an outside workspace in the studies folder, so that the folder alone can start again."""
    default = studies / DEFAULT_FOLDER
    if not default.is_dir():
        default.write_text(f"{folder}\n", encoding="utf-8")
