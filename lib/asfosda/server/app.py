"""The class that MONAI Label loads, once in the server and once in each background task."""

import logging
import os
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any, NoReturn

from filelock import FileLock, Timeout
from monailabel.interfaces.app import MONAILabelApp

from asfosda.campaign import Campaign
from asfosda.campaign.campaign import folders
from asfosda.campaign.pacs.series import address
from asfosda.campaign.status import class_groups, describe_classes
from asfosda.errors import AsfosdaError
from asfosda.query.strategies import DESCRIPTIONS
from asfosda.server import lanes
from asfosda.server.api import install
from asfosda.server.datastore import CampaignDatastore
from asfosda.server.supervisor import Supervisor
from asfosda.server.tasks import MODEL, SCORING, UNCERTAINTY, Infer, Query, Scoring, Trainer, Uncertainty, segment_batch
from asfosda.store.workspace import locate

logger = logging.getLogger(__name__)

SECONDS_FOR_FIRST_SERIES = 10


class AsfosdaApp(MONAILabelApp):
    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        self.campaign = _join(studies, conf) if lanes.is_task() else _start(studies, conf)
        description = "Adapts a segmentation model to new scans and new organs from a few well-chosen labels"
        super().__init__(app_dir, studies, conf, name="ASFOSDA", description=description, version=version("asfosda"))
        self._auto_update_scoring = False  # The supervisor scores when it is due, not after every request.

    def init_datastore(self) -> CampaignDatastore:
        return CampaignDatastore(self.campaign)

    def init_infers(self) -> dict[str, Infer]:
        return {MODEL: Infer(self.campaign), UNCERTAINTY: Uncertainty(self.campaign)}

    def init_trainers(self) -> dict[str, Trainer]:
        return {MODEL: Trainer(self.campaign)}

    def init_strategies(self) -> dict[str, Query]:
        return {name: Query(self.campaign, name) for name in DESCRIPTIONS}

    def init_scoring_methods(self) -> dict[str, Scoring]:
        return {SCORING: Scoring(self.campaign)}

    def init_batch_infer(self) -> Callable[..., Any]:
        return segment_batch

    def _load_sessions(self, load: bool = False) -> None:
        """Ours are kept in the workspace, not in the home folder."""

    def info(self) -> dict[str, Any]:
        self.labels = list(self.campaign.settings.labels)
        return super().info()

    def on_init_complete(self) -> None:
        """Called in the server alone, before it takes requests."""
        workspace = self.campaign.workspace
        workspace.uploads.mkdir(exist_ok=True)
        tempfile.tempdir = str(workspace.uploads)  # Where large uploads are spooled.
        log = RotatingFileHandler(workspace.log_file, maxBytes=10_000_000, backupCount=3, encoding="utf-8")
        log.setFormatter(logging.Formatter("[%(asctime)s] [%(levelname)s] %(message)s"))
        logging.getLogger("asfosda").addHandler(log)
        logger.info(describe_classes(class_groups(workspace)))
        logger.info("The campaign page is at /asfosda/ on this server.")
        status = self.campaign.status()
        for problem in (*status["warnings"], *status["problems"]):
            logger.warning(problem)
        supervisor = Supervisor(self.campaign)
        install(self, self.campaign, supervisor)
        supervisor.start()


def _start(studies: str, conf: dict[str, str]) -> Campaign:
    try:
        # The lock comes first where it can, so that a start that is refused changes no setting.
        scans, given = folders(studies, conf.get("workspace"))
        if scans.is_dir() and (folder := locate(scans, given)).is_dir():
            _be_only_server(folder)
        campaign = Campaign.init(studies, **conf)
        _be_only_server(campaign.workspace.folder)
        # Later starts do not wait for the PACS, because the mirror and the labels are usable without it.
        if address(campaign.workspace) and not campaign.workspace.db.row("SELECT 1 FROM scans"):
            campaign.sync(seconds=SECONDS_FOR_FIRST_SERIES)
        return campaign
    except (AsfosdaError, OSError) as error:
        _refuse(str(error))


@cache
def _be_only_server(folder: Path) -> FileLock:
    """The cache keeps the lock, and so holds it, for as long as the process lives."""
    lock = FileLock(folder / "server.lock")
    try:
        lock.acquire(timeout=2)
    except Timeout:
        _refuse(f"Another server is already running on {folder}. Stop it first.")
    return lock


def _join(studies: str, conf: dict[str, str]) -> Campaign:
    lanes.follow_server()
    return Campaign.open(studies, workspace=conf.get("workspace"))


def _refuse(message: str) -> NoReturn:
    """End the server with one line. An exception here would bury it under uvicorn's traceback."""
    print(f"error: {message}", file=sys.stderr, flush=True)
    os._exit(1)
