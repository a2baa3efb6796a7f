"""The class that MONAI Label loads, once in the server and once in each background task."""

import logging
import os
import sys
from collections.abc import Callable
from importlib.metadata import version
from logging.handlers import RotatingFileHandler
from typing import Any, NoReturn

from filelock import Timeout
from monailabel.interfaces.app import MONAILabelApp

from asfosda.campaign import Campaign
from asfosda.campaign.status import class_groups, describe_classes
from asfosda.errors import AsfosdaError
from asfosda.query.strategies import DESCRIPTIONS
from asfosda.server import lanes
from asfosda.server.api import install
from asfosda.server.datastore import CampaignDatastore
from asfosda.server.supervisor import Supervisor
from asfosda.server.tasks import MODEL, SCORING, Infer, Query, Scoring, Trainer, segment_batch

logger = logging.getLogger(__name__)


class AsfosdaApp(MONAILabelApp):
    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        self.campaign = _join(studies, conf) if lanes.is_task() else _start(studies, conf)
        description = "Adapts a segmentation model to new scans and new organs from a few well-chosen labels"
        super().__init__(app_dir, studies, conf, name="ASFOSDA", description=description, version=version("asfosda"))
        self._auto_update_scoring = False  # The supervisor scores when it is due, not after every request.

    def init_datastore(self) -> CampaignDatastore:
        return CampaignDatastore(self.campaign)

    def init_infers(self) -> dict[str, Infer]:
        return {MODEL: Infer(self.campaign)}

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
        self._only_server = workspace.lock("server")
        try:
            self._only_server.acquire(timeout=2)
        except Timeout:
            _refuse(f"Another server is already running on {workspace.folder}. Stop it first.")
        log = RotatingFileHandler(workspace.log_file, maxBytes=10_000_000, backupCount=3, encoding="utf-8")
        log.setFormatter(logging.Formatter("[%(asctime)s] [%(levelname)s] %(message)s"))
        logging.getLogger("asfosda").addHandler(log)
        logger.info(describe_classes(class_groups(workspace)))
        for problem in self.campaign.status()["problems"]:
            logger.warning(problem)
        supervisor = Supervisor(self.campaign)
        install(self, self.campaign, supervisor)
        supervisor.start()


def _start(studies: str, conf: dict[str, str]) -> Campaign:
    if "://" in studies:
        _refuse("--studies is a URL, and ASFOSDA reads scans from a folder. Export them as NIfTI or NRRD.")
    try:
        return Campaign.init(studies, **conf)
    except (AsfosdaError, OSError) as error:
        _refuse(str(error))


def _join(studies: str, conf: dict[str, str]) -> Campaign:
    lanes.follow_server()
    return Campaign.open(studies, workspace=conf.get("workspace"))


def _refuse(message: str) -> NoReturn:
    """End the server with one line. An exception here would bury it under uvicorn's traceback."""
    print(f"error: {message}", file=sys.stderr, flush=True)
    os._exit(1)
