"""The loop: which case next, accept a label, retrain, publish."""

from asfosda.campaign.campaign import Campaign

__all__ = ["Campaign"]
