"""Who is making the current request."""

from contextvars import ContextVar
from dataclasses import dataclass

from asfosda.campaign import Campaign


@dataclass(frozen=True)
class Caller:
    name: str
    is_local: bool = False


SERVER = Caller("server")
CALLER: ContextVar[Caller] = ContextVar("caller", default=SERVER)


def caller_name(client_id: object = None) -> str:
    """For the history. A viewer's `client_id` is whatever its user typed, so it only ever adds to the name."""
    name = CALLER.get().name
    return f"{name} ({str(client_id)[:100].encode(errors='replace').decode()})" if client_id else name


def acting(campaign: Campaign, client_id: object = None) -> Campaign:
    """The campaign, with changes recorded under the caller's name."""
    return Campaign(campaign.workspace, caller_name(client_id))
