"""The simulated annotator: the only reader of the pool's labels once a study runs."""

from asfosda.campaign import Campaign
from asfosda.study.data import case_id, true_label
from asfosda.volumes.dataset import Dataset
from asfosda.volumes.masks import write_mask


def annotate(campaign: Campaign, data: Dataset, case: str) -> None:
    """Submit the data set's label of one case, as a person would submit theirs."""
    pair = next(pair for pair in data.training if case_id(pair) == case)
    with campaign.workspace.scratch(".nii.gz") as file:
        write_mask(file, true_label(data, pair), data.classes)
        campaign.submit(case, file)
