"""The campaign, as MONAI Label's `Datastore`. A label has the id of its case."""

import io
import uuid
import zipfile
from pathlib import Path
from typing import Any

from monailabel.interfaces.datastore import Datastore

from asfosda.campaign import Campaign, cases, labeling, rounds
from asfosda.campaign.label_index import DRAFT, FINAL, final_labels
from asfosda.campaign.viewing import viewer_file
from asfosda.errors import AsfosdaError
from asfosda.server.caller import acting, caller_name
from asfosda.volumes.formats import extension, scan_files


class CampaignDatastore(Datastore):
    def __init__(self, campaign: Campaign) -> None:
        self.campaign = campaign
        self.workspace = campaign.workspace
        self.db = campaign.workspace.db

    def name(self) -> str:
        return self.db.get("name") or self.workspace.studies.name

    def set_name(self, name: str) -> None:
        self.db.set("name", name)

    def description(self) -> str:
        return self.db.get("description") or "An ASFOSDA campaign"

    def set_description(self, description: str) -> None:
        self.db.set("description", description)

    def refresh(self) -> None:
        self.campaign.refresh()

    def status(self) -> dict[str, Any]:
        total, completed = self.db.rows("SELECT count(*), coalesce(sum(labeled), 0) FROM scans")[0]
        tags = self.db.rows("SELECT tag, count(*) FROM labels WHERE problem IS NULL GROUP BY tag")
        return {"total": total, "completed": completed, "label_tags": dict(map(tuple, tags))}

    def json(self) -> dict[str, Any]:
        objects = {row["id"]: {"image": _entry(row), "labels": {}} for row in self.db.rows("SELECT * FROM scans")}
        for row in self.db.rows("SELECT labels.* FROM labels JOIN scans ON id = case_id WHERE labels.problem IS NULL"):
            objects[row["case_id"]]["labels"][row["tag"]] = _entry(row)
        return {"name": self.name(), "description": self.description(), "objects": objects}

    def datalist(self) -> list[dict[str, Any]]:
        return [
            {
                "image": str(cases.scan_path(self.workspace, case)),
                "label": self.get_label_uri(case, FINAL),
                "label_info": row["info"],
            }
            for case, row in final_labels(self.workspace).items()
        ]

    def get_dataset_archive(self, limit_cases: int | None) -> str:
        self.workspace.uploads.mkdir(exist_ok=True)
        path = self.workspace.uploads / f"dataset-{uuid.uuid4().hex}.zip"
        with zipfile.ZipFile(path, "w") as archive:
            for case_id in self.get_labeled_images()[: limit_cases or None]:
                scan = scan_files(cases.scan_path(self.workspace, case_id), self.workspace.channels)
                for file in (*scan, *scan_files(Path(self.get_label_uri(case_id, FINAL)))):
                    archive.write(file, file.relative_to(self.workspace.studies))
        return str(path)

    def list_images(self) -> list[str]:
        return self.db.column("SELECT id FROM scans ORDER BY id")

    def get_labeled_images(self, label_tag: str | None = None, labels: list[str] | None = None) -> list[str]:
        sql = "SELECT id FROM scans JOIN labels ON id = case_id WHERE tag = ? AND labels.problem IS NULL ORDER BY id"
        return self.db.column(sql, label_tag or FINAL)

    def get_unlabeled_images(self, label_tag: str | None = None, labels: list[str] | None = None) -> list[str]:
        return sorted(set(self.list_images()) - set(self.get_labeled_images(label_tag)))

    def get_image(self, image_id: str, params: Any = None) -> io.BytesIO:
        return io.BytesIO(Path(self.get_image_uri(image_id)).read_bytes())

    def get_image_uri(self, image_id: str) -> str:
        return str(viewer_file(self.workspace, image_id)[0])

    def get_image_info(self, image_id: str) -> dict[str, Any]:
        case = cases.get_case(self.workspace, image_id)
        sql = "SELECT cau, ceu, version AS scored_by_version FROM scores WHERE version = ? AND case_id = ?"
        score = self.db.row(sql, rounds.scores_version(self.workspace), image_id)
        return case["info"] | {"name": Path(case["path"]).name} | dict(score or {})

    def update_image_info(self, image_id: str, info: dict[str, Any]) -> None:
        with self.db.transaction():
            merged = cases.get_case(self.workspace, image_id)["info"] | info
            self.db.run("UPDATE cases SET info = ? WHERE id = ?", merged, image_id)

    def add_image(self, image_id: str, image_filename: str, image_info: dict[str, Any]) -> str:
        case_id = cases.add_scan(
            self.workspace, image_id, Path(image_filename), caller_name(image_info.get("client_id"))
        )
        self.update_image_info(case_id, image_info)
        return case_id

    def remove_image(self, image_id: str) -> None:
        """The server never deletes a scan or its labels."""
        acting(self.campaign).exclude(image_id, "Removed over REST.")

    def get_labels_by_image_id(self, image_id: str) -> dict[str, str]:
        return dict.fromkeys(self.db.column("SELECT tag FROM labels WHERE case_id = ?", image_id), image_id)

    def get_label_by_image_id(self, image_id: str, tag: str) -> str:
        return self.get_labels_by_image_id(image_id).get(tag, "")

    def get_label(self, label_id: str, label_tag: str, params: Any = None) -> io.BytesIO:
        return io.BytesIO(Path(self.get_label_uri(label_id, label_tag)).read_bytes())

    def get_label_uri(self, label_id: str, label_tag: str) -> str:
        return str(self.workspace.studies / labeling.existing(self.workspace, label_id, label_tag)["path"])

    def get_label_info(self, label_id: str, label_tag: str) -> dict[str, Any]:
        row = labeling.existing(self.workspace, label_id, label_tag)
        return row["info"] | {"complete": row["complete"], "contains": row["contains"]}

    def update_label_info(self, label_id: str, label_tag: str, info: dict[str, Any]) -> None:
        if fixed := {"label_info", "complete", "contains", "draft", "by", "time"} & set(info):
            raise AsfosdaError(f"{min(fixed)!r} is part of the label. Submit it again, or use /asfosda/cases/mark.")
        with self.db.transaction():
            merged = labeling.existing(self.workspace, label_id, label_tag)["info"] | info
            self.db.run("UPDATE labels SET info = ? WHERE case_id = ? AND tag = ?", merged, label_id, label_tag)

    def save_label(self, image_id: str, label_filename: str, label_tag: str, label_info: dict[str, Any]) -> str:
        return self.submit(image_id, Path(label_filename), label_tag, label_info)["id"]

    def submit(
        self, case_id: str, file: Path, tag: str, params: dict[str, Any], name: str | None = None
    ) -> dict[str, Any]:
        """`save_label`, with what was stored as its result. `params` may hold `draft` and `complete`."""
        info = dict(params)
        draft, complete = info.pop("draft", False), info.pop("complete", None)
        if not isinstance(draft, bool):
            raise AsfosdaError(f"draft cannot be {draft!r}. Give true or false.")
        who, tag = caller_name(info.get("client_id")), DRAFT if draft else tag
        return labeling.submit(self.workspace, case_id, file, who, tag=tag, complete=complete, info=info, name=name)

    def remove_label(self, label_id: str, label_tag: str) -> None:
        acting(self.campaign).remove_label(label_id, tag=label_tag)


def _entry(row: Any) -> dict[str, Any]:
    return {"ext": extension(row["path"]), "info": row["info"] | {"name": row["path"].rpartition("/")[2]}}
