"""The commands of the loop."""

import os
import sys
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from asfosda.cli.options import (
    Case,
    Complete,
    Device,
    Draft,
    Gpus,
    Json,
    Orientation,
    Preset,
    Seed,
    Steps,
    Studies,
    Workspace,
    given,
    open_campaign,
)
from asfosda.cli.output import report, status_lines, stored_line
from asfosda.errors import AsfosdaError
lazy from asfosda.campaign import Campaign
lazy from asfosda.campaign.duties import scores_are_behind

commands = Typer()

APP_MODULE = "from asfosda.server import AsfosdaApp  # noqa: F401\n"


@commands.command()
def init(
    studies: Studies,
    source: Annotated[
        str | None, Option(help="A model file, MONAI bundle, nnU-Net folder, description, or none.")
    ] = None,
    labels: Annotated[str | None, Option(help="Every class to segment, known and new, as a,b,c.")] = None,
    mapping: Annotated[
        str | None, Option(help="Source classes to rename, merge or drop: old=new,old=background.")
    ] = None,
    orientation: Orientation = None,
    recipe: Annotated[str | None, Option(help="default or paper. Default: default")] = None,
    budget: Annotated[str | None, Option(help="Labels to plan for, as N or P%. Default: 5%")] = None,
    candidates: Annotated[str | None, Option(help="K, the uncertain cases to choose among. Default: 20%")] = None,
    seed: Seed = None,
    steps: Steps = None,
    warmup_steps: Annotated[int | None, Option(help="Steps in a round of warm-up. Default: planned")] = None,
    preset: Preset = None,
    device: Device = None,
    lease_hours: Annotated[float | None, Option(help="How long an offered case is held. Default: 8")] = None,
    cache_gb: Annotated[float | None, Option(help="Disk for preprocessed scans. Default: 20")] = None,
    keep_versions: Annotated[int | None, Option(help="Recent model files to keep. Default: 10")] = None,
    max_upload_mb: Annotated[float | None, Option(help="The largest upload. Default: 1000")] = None,
    hosts: Annotated[str | None, Option(help="Other names that the server is reached by, as a,b.")] = None,
    trust_local: Annotated[str | None, Option(help="false makes this machine need a key too. Default: true")] = None,
    filter: Annotated[
        str | None, Option(help="The PACS's series to use, as Modality=MR,SeriesDescription=*T2*.")
    ] = None,
    series: Annotated[str | None, Option(help="The PACS's series to use: UIDs as a,b, or a file of them.")] = None,
    send_labels: Annotated[str | None, Option(help="false stores no SEG in the PACS. Default: true")] = None,
    pacs_timeout: Annotated[float | None, Option(help="Seconds that the PACS may stay silent. Default: 30")] = None,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Start a campaign, or change its settings."""
    settings = given(**{name: value for name, value in locals().items() if name not in ("studies", "as_json")})
    campaign = Campaign.init(studies, **settings)
    if campaign.status()["pacs"]:
        campaign.sync()
    state = campaign.status()
    report(state, status_lines(state), as_json=as_json)


@commands.command()
def sync(studies: Studies, workspace: Workspace = None, as_json: Json = False) -> None:
    """Fetch new series and SEGs from the PACS, and send it new labels."""
    campaign = open_campaign(studies, workspace)
    done, trouble = campaign.sync(), campaign.status()["pacs"]["trouble"]
    text = f"Fetched {done['fetched']} series, took {done['taken']} labels from SEGs, and sent {done['sent']}."
    report(done | {"trouble": trouble}, [text, *(f"Warning: {one}" for one in trouble)], as_json=as_json)


@commands.command()
def serve(
    studies: Studies,
    port: Annotated[int, Option(min=1, max=65535)] = 8000,
    host: Annotated[str, Option(help="0.0.0.0 also lets in other machines that have a key.")] = "127.0.0.1",
    ssl_certfile: Annotated[Path | None, Option(exists=True, help="A certificate, to serve HTTPS.")] = None,
    ssl_keyfile: Annotated[Path | None, Option(exists=True, help="The certificate's private key.")] = None,
    workspace: Workspace = None,
) -> None:
    """Run the MONAI Label server on a campaign."""
    if not find_spec("monailabel"):
        raise AsfosdaError("The server needs MONAI Label. Run scripts/setup in ASFOSDA's folder, and use its .venv.")
    opened = open_campaign(studies, workspace).workspace
    app = opened.folder / "app"
    app.mkdir(exist_ok=True)
    (app / "main.py").write_text(APP_MODULE)
    options = given(
        app=app, studies=opened.studies, host=host, port=port, ssl_certfile=ssl_certfile, ssl_keyfile=ssl_keyfile
    )
    arguments = [f"--{name}={value}" for name, value in options.items()] + ["--conf", "workspace", str(opened.folder)]
    os.execv(sys.executable, [sys.executable, "-P", "-m", "monailabel.main", "start_server", *arguments])


@commands.command()
def score(studies: Studies, gpus: Gpus = None, workspace: Workspace = None, as_json: Json = False) -> None:
    """Warm up if that is due, then score the pool."""
    result = open_campaign(studies, workspace).score(gpus=gpus)
    report(result, f"Scored {result['scored']} cases with model version {result['model_version']}.", as_json=as_json)


@commands.command("next")
def next_cases(
    studies: Studies,
    count: Annotated[int, Option("-n", "--count", help="How many cases.")] = 1,
    strategy: Annotated[str, Option(help="asfosda, cau, ceu, cdu, rand or a baseline, such as coreset.")] = "asfosda",
    lease: Annotated[bool, Option("--lease", help="Hold the cases, so that nobody else is offered them.")] = False,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Show which cases to label next, and why."""
    campaign = open_campaign(studies, workspace)
    picks = campaign.next(count, strategy=strategy, lease=lease)
    lines = [f"{pick.id}: {pick.reason}" for pick in picks] or ["No case is left to label."]
    report([asdict(pick) for pick in picks], lines, as_json=as_json)
    if picks and strategy != "rand" and scores_are_behind(campaign.workspace):
        print("For better picks, run `asfosda score` first. A running server does that by itself.", file=sys.stderr)


@commands.command()
def submit(
    studies: Studies,
    case: Case,
    label_file: Annotated[Path, Argument(metavar="LABEL_FILE", help="A mask on the scan's grid.")],
    labels: Annotated[str | None, Option(help="The classes of the file's values 1..n, as a,b,c.")] = None,
    draft: Draft = False,
    complete: Complete = None,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Check and store a case's label."""
    stored = open_campaign(studies, workspace).submit(case, label_file, labels=labels, draft=draft, complete=complete)
    report(stored, [stored_line(stored)], as_json=as_json)


@commands.command()
def train(
    studies: Studies,
    steps: Steps = None,
    score: Annotated[bool, Option(help="Score the pool with the new model.")] = True,
    serve_if_worse: Annotated[
        bool, Option("--serve-if-worse", help="Even if it does worse on the test cases.")
    ] = False,
    gpus: Gpus = None,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Train on labels and pseudo-labels, and publish the model."""
    campaign = open_campaign(studies, workspace)
    version = campaign.train(steps=steps, score=score, serve_if_worse=serve_if_worse, gpus=gpus)
    outcome = f"is kept but not served. {version['held_back']}" if version["held_back"] else "is now served."
    learned = f"learned from {len(version['labels'])} labels in {version['steps']} steps"
    text = f"Version {version['version']} {learned}, and {outcome}"
    report(version | {"model_version": version["version"]}, text, as_json=as_json)


@commands.command()
def status(studies: Studies, workspace: Workspace = None, as_json: Json = False) -> None:
    """Show where the campaign stands, and what to do next."""
    state = open_campaign(studies, workspace).status()
    report(state, status_lines(state), as_json=as_json)
