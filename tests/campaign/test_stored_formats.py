"""A campaign of phantoms, stored with version 1 of each format. Every later release must open it whole."""

import shutil
from pathlib import Path

import numpy as np

from asfosda import Campaign
from asfosda.campaign import schedules


def test_format_1_opens_whole_and_goes_on(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format_1.zip"), tmp_path)
    campaign = Campaign.open(tmp_path)
    status = campaign.status()
    assert (status["labeled"], status["drafts"]) == (["target_000", "target_001"], ["target_002"])
    assert (status["partial"], status["problems"]) == ({"target_001": ["spleen", "aorta"]}, [])
    assert (status["model_version"], status["new"]) == (1, ["kidney", "aorta"])
    assert campaign.score()["scored"] == 4
    assert sorted(pick.id for pick in campaign.next(9)) == ["target_002", "target_003", "target_004", "target_005"]
    assert schedules.listed(campaign.workspace)[0]["after_labels"] == 5
    counts = np.bincount(campaign.segmenter.case("target_005")[0].array.ravel())
    np.testing.assert_allclose(counts, [910, 52, 62], atol=2)
    assert campaign.train(steps=2, score=False)["parent"] == 1
