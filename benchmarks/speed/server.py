"""The annotator's requests, beside a stock MONAI Label app with the same model."""

import json
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from asfosda.models.model import load_model
from benchmarks.harness import Server
from benchmarks.speed.inputs import Inputs, main
from benchmarks.speed.race import Record, peak_gb, row
from benchmarks.speed.scoring import studies_of

STOCK_APP = Path(__file__).with_name("stock_app")
OFFERED = "the offered case's mask"


def visit(server: Server, scan: Path, note: Callable[[str, Callable[[], Any]], Any]) -> None:
    """Ask for the next sample and at once for its mask, as a viewer does. Then have an uploaded scan segmented."""

    def infer(suffix: str, image: str = "", **files: bytes) -> bytes:
        form, query = {"params": json.dumps({"result_extension": suffix})}, {"image": image, "output": "image"}
        upload = {key: (scan.name, content) for key, content in files.items()}
        return server.http.post("/infer/asfosda", params=query, data=form, files=upload).raise_for_status().content

    note("/info", lambda: server.get("/info/"))
    case = note("next sample", lambda: server.post("/activelearning/random", {}))["id"]
    note(OFFERED, lambda: infer(".nii.gz", case))
    if server.app != STOCK_APP:
        note(f"{OFFERED}, as NRRD", lambda: infer(".nrrd", case))
        server.post("/asfosda/cases/skip", image=case)
    note("an uploaded scan's mask", lambda: infer(".nii.gz", file=scan.read_bytes()))


def run(inputs: Inputs) -> list[dict[str, Any]]:
    rows = []
    for network in inputs.networks:
        model = inputs.model(network)
        labels = ",".join(load_model(model).card.classes)
        records: dict[str, defaultdict[str, Record]] = {"stock": defaultdict(Record), "ours": defaultdict(Record)}
        with (
            Server(studies_of(inputs, f"{network}-ours"), source=model, labels=labels) as ours,
            Server(studies_of(inputs, f"{network}-stock"), app=STOCK_APP, source=model) as stock,
        ):
            for turn in range(inputs.turns):
                for name, server in (("stock", stock), ("ours", ours)):

                    def note(title: str, request: Callable[[], Any]) -> Any:
                        started, record = time.perf_counter(), records[name][title]  # noqa: B023
                        result = request()
                        record.times.append(time.perf_counter() - started)
                        record.peak_gb = peak_gb(server.process.pid)  # noqa: B023
                        return result

                    ours.wait_until_idle()  # An annotator takes minutes over a case.
                    visit(server, inputs.scans[turn % len(inputs.scans)], note)
        rows += [
            row(
                f"{network}, {title}",
                record,
                records["stock"][title.removesuffix(", as NRRD")],
                headline=(network, title) == (inputs.networks[0], OFFERED),
                slowest_seconds=max(record.times),
            )
            for title, record in records["ours"].items()
        ]
    return rows


if __name__ == "__main__":
    main(__doc__, run)
