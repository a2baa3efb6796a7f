"""MONAI Label's four kinds of task, each a thin adapter over the campaign."""

import re
import uuid
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

from monailabel.interfaces.datastore import Datastore
from monailabel.interfaces.tasks.batch_infer import BatchInferTask
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType
from monailabel.interfaces.tasks.scoring import ScoringMethod
from monailabel.interfaces.tasks.strategy import Strategy
from monailabel.interfaces.tasks.train import TrainTask

from asfosda.campaign import Campaign, cases, versions
from asfosda.campaign.duties import training_state
from asfosda.campaign.label_index import ORIGINAL
from asfosda.campaign.pacs.series import series_of
from asfosda.campaign.trend import trend
from asfosda.campaign.viewing import viewer_file
from asfosda.errors import AsfosdaError
from asfosda.progress import track
from asfosda.query.strategies import DESCRIPTIONS
from asfosda.server.caller import CALLER, acting
from asfosda.server.lanes import reported
from asfosda.volumes.formats import extension
from asfosda.volumes.masks import WRITABLE, write_mask

MODEL = "asfosda"
SCORING = "cdu"
UNCERTAINTY = "uncertainty"
UNSURE = "model_uncertainty"
WARMUP = "warmup"


class Infer(InferTask):
    """`request["image"]` is a case id. A scan from outside the campaign comes as a `Path`, which JSON cannot forge."""

    def __init__(self, campaign: Campaign) -> None:
        description = "Open-set segmentation. A draft or reopened case gets its saved label, unless saved_label is off"
        super().__init__(InferType.SEGMENTATION, None, 3, description, {"saved_label": True})
        self.campaign = campaign

    def info(self) -> dict[str, Any]:
        return super().info() | {"labels": list(self.campaign.settings.labels)}

    def is_valid(self) -> bool:
        """With the source 'none', viewers are shown no model until the warm-up has made one."""
        return self.campaign.workspace.has_model(versions.served_number(self.campaign.workspace))

    def get_path(self, validate: bool = True) -> str:
        return str(self.campaign.workspace.model_file(versions.served_number(self.campaign.workspace)))

    def __call__(self, request: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        image, segmenter = request["image"], self.campaign.segmenter
        classes, path, version = self.campaign.settings.labels, self._result_file(request), None
        if isinstance(image, Path):
            mask, version = segmenter.file(image, request.get("image_name"))
            write_mask(path, mask, classes)
        elif request.get("saved_label", True) and (saved := segmenter.saved_work(image)):
            write_mask(path, saved, classes)
        else:
            version = segmenter.write_case(image, path)
        names = {name: value for value, name in enumerate(classes, start=1)}
        return str(path), {"label_names": names, "model_version": version, "saved_label": version is None}

    def _result_file(self, request: dict[str, Any]) -> Path:
        suffix, folder = request.get("result_extension") or ".nii.gz", self.campaign.workspace.uploads
        if suffix not in WRITABLE:
            raise AsfosdaError(f"result_extension cannot be {suffix!r}. Ask for one of {', '.join(WRITABLE)}.")
        folder.mkdir(exist_ok=True)
        return folder / f"mask-{uuid.uuid4().hex}{suffix}"


class Uncertainty(Infer):
    """Where the served model is unsure, as one segment, because viewers show nothing but segments."""

    def __init__(self, campaign: Campaign) -> None:
        super().__init__(campaign)
        self.description = f"Marks where the model is unsure. Delete the segment {UNSURE} before you submit"
        self._config: dict[str, Any] = {}

    def info(self) -> dict[str, Any]:
        return super().info() | {"labels": [UNSURE]}

    def __call__(self, request: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        image, path = request["image"], self._result_file(request)
        scan = image if isinstance(image, Path) else cases.scan_path(self.campaign.workspace, image)
        doubt, version = self.campaign.segmenter.doubt(scan, request.get("image_name"), levels=1)
        write_mask(path, doubt, [UNSURE])
        return str(path), {"label_names": {UNSURE: 1}, "model_version": version}


class Query(Strategy):
    def __init__(self, campaign: Campaign, name: str) -> None:
        super().__init__(DESCRIPTIONS.get(name, "A baseline"))
        self.campaign = campaign
        self.name = name

    def __call__(self, request: dict[str, Any], datastore: Datastore) -> dict[str, Any]:
        """Lease the next case. An empty reply means that there are no more images."""
        workspace = self.campaign.workspace
        while picks := acting(self.campaign, request.get("client_id")).next(strategy=self.name, lease=True):
            pick = picks[0]
            try:
                with cases.setting_aside(workspace, pick.id):
                    file, digest = viewer_file(workspace, pick.id)
            except AsfosdaError:
                continue
            # Slicer reuses any file of this name in its cache, so the name changes with the content.
            name = f"{re.sub(r'[^A-Za-z0-9_-]', '_', pick.id)[-100:]}-{digest[:12]}{extension(file.name)}"
            # Slicer opens `path` if it exists on its own machine. Elsewhere, that would be another file.
            path = {"path": str(file)} if CALLER.get().is_local else {}
            return {
                "id": pick.id,
                "name": name,
                "checksum": f"SHA256:{digest}",
                **path,
                **(series["tags"] if (series := series_of(workspace, pick.id)) else {}),
                "reason": pick.reason,
                **pick.figures,
            }
        return {}


class Scoring(ScoringMethod):
    def __init__(self, campaign: Campaign) -> None:
        super().__init__("CAU, CEU, CDU and the embedding of each unlabelled scan, from test-time views")
        self.campaign = campaign

    def __call__(self, request: dict[str, Any], datastore: Datastore) -> dict[str, Any]:
        return reported(lambda: Campaign(self.campaign.workspace, request.get("by")).score(gpus=request.get("gpus")))


class Trainer(TrainTask):
    def __init__(self, campaign: Campaign) -> None:
        super().__init__("Supervised training on the labels, then self-training with pseudo-labels")
        self.campaign = campaign

    def config(self) -> dict[str, Any]:
        return {"steps": "auto"}

    def stats(self) -> dict[str, Any]:
        """What Slicer polls. Its epochs are our steps, and its accuracy is the last Dice on labels not trained on."""
        state = training_state(self.campaign.workspace)
        if state is None:
            return {}
        means = [entry["mean"] for entry in trend(self.campaign.workspace) if entry["mean"] is not None]
        stats = state | {"epoch": state["step"], "total_epochs": state["steps"]}
        stats["best_metric"] = means[-1] / 100 if means else 0.0
        stats["model_version"] = versions.served_number(self.campaign.workspace)
        return (
            stats if state["state"] == "running" else stats | {"total_time": str(timedelta(seconds=state["seconds"]))}
        )

    def __call__(self, request: dict[str, Any], datastore: Datastore) -> dict[str, Any] | None:
        campaign = Campaign(self.campaign.workspace, request.get("by"))
        if request.get("stage") == WARMUP:
            return reported(campaign.warm_up)
        options = {key: request[key] for key in ("steps", "serve_if_worse", "gpus") if key in request}
        return reported(lambda: campaign.train(score=False, wait=True, **options))


def segment_batch(request: dict[str, Any], datastore: Any, _infer: Callable[..., Any]) -> dict[str, Any]:
    """Store the model's masks under the tag `original`. A scan that cannot be read stops nothing else."""

    def segment_all() -> dict[str, Any]:
        infer, failed = Infer(datastore.campaign), {}
        case_ids = BatchInferTask().get_images(request, datastore)
        for case_id in track(case_ids, "Segmenting"):
            try:
                path, details = infer({"image": case_id, "saved_label": False})
                datastore.save_label(case_id, path, ORIGINAL, {"model": MODEL, "params": details})
                Path(path).unlink()
            except AsfosdaError as error:
                failed[case_id] = str(error)
        return {"segmented": len(case_ids) - len(failed), "failed": failed}

    return reported(segment_all)
