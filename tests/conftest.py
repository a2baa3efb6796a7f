import os
import shutil
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

from asfosda import Campaign
from asfosda.volumes.phantoms import write_phantoms
from benchmarks.scene import LABELS, SHAPE, make_source

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="Run tests/gpu, and nothing else.")


def pytest_configure(config):
    if not config.getoption("gpu"):  # The other tests expect the small plans and the repeatable results of a CPU.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def pytest_ignore_collect(collection_path, config):
    return collection_path.is_relative_to(config.rootpath / "tests" / "gpu") != config.getoption("gpu") or None


@pytest.fixture(scope="session")
def shared(tmp_path_factory, worker_id):
    """Builds a folder once for all workers, and for the tests that they run in a namespace."""
    base = tmp_path_factory.getbasetemp()
    base = Path(os.environ.setdefault("ASFOSDA_TEST_FOLDER", str(base if worker_id == "master" else base.parent)))

    def build(name, make):
        with FileLock(base / f"{name}.lock"):
            if not (base / f"{name}.done").exists():
                shutil.rmtree(base / name, ignore_errors=True)
                make(base / name)
                (base / f"{name}.done").touch()
        return base / name

    return build


@pytest.fixture(scope="session")
def source(shared):
    """A U-Net that knows liver and spleen."""
    return shared("source", make_source) / "source.safetensors"


@pytest.fixture(scope="session")
def target(shared):
    return shared("target", lambda folder: write_phantoms(folder, "target", training=12, test=3, shape=SHAPE))


@pytest.fixture(scope="session")
def truth(target):
    return lambda case: target / "labelsTr" / f"{case}.nii.gz"


@pytest.fixture
def studies(tmp_path, target):
    return shutil.copytree(target / "imagesTr", tmp_path / "studies")


@pytest.fixture
def campaign(studies, source):
    return Campaign.init(studies, source=source, labels=LABELS, budget=3, steps=4, warmup_steps=2)


@pytest.fixture(scope="session")
def warm_studies(shared, source, target, truth):
    """Not to be changed: a campaign with its seed case labelled, warmed up and scored."""

    def make(folder):
        studies = shutil.copytree(target / "imagesTr", folder)
        campaign = Campaign.init(studies, source=source, labels=LABELS, budget=3, steps=4, warmup_steps=120)
        (seed,) = campaign.next()
        campaign.submit(seed.id, truth(seed.id))
        campaign.score()
        campaign.workspace.db.run("PRAGMA wal_checkpoint(TRUNCATE)")

    return shared("warm", make)


@pytest.fixture
def warm(tmp_path, warm_studies):
    ignore = shutil.ignore_patterns("*-wal", "*-shm")
    return Campaign.open(shutil.copytree(warm_studies, tmp_path / "warm", ignore=ignore))
