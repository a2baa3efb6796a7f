"""The MONAI Label app. This is the only layer that imports MONAI Label."""

from asfosda.server.app import AsfosdaApp

__all__ = ["AsfosdaApp"]
