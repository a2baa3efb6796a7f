"""The baseline as a MONAI Label app, with the stock datastore, routes and random strategy."""

import tempfile
from pathlib import Path
from typing import Any

from monailabel.interfaces.app import MONAILabelApp
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType

from benchmarks.speed import stock


class Infer(InferTask):
    def __init__(self, file: Path) -> None:
        super().__init__(InferType.SEGMENTATION, None, 3, "The baseline")
        self.model, self.out = stock.load(file), Path(tempfile.mkdtemp(dir=Path.cwd()))

    def is_valid(self) -> bool:
        return True

    def __call__(self, request: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        stock.segment(self.model, [Path(request["image"])], self.out)
        return str(max(self.out.iterdir(), key=lambda file: file.stat().st_mtime)), {}


class StockApp(MONAILabelApp):
    def init_infers(self) -> dict[str, InferTask]:
        return {"asfosda": Infer(Path(self.conf["source"]))}

    def _load_sessions(self, load: bool = False) -> None:
        """They are not used, and would be kept in the home folder."""
