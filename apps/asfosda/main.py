"""The app folder, for `monailabel start_server --app apps/asfosda`."""

from asfosda.server import AsfosdaApp

__all__ = ["AsfosdaApp"]
