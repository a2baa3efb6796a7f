"""Who may talk to the server. Every request passes here first. docs/operations.md explains the rules."""

import ipaddress
import re
import socket
from collections.abc import Collection
from urllib.parse import quote, urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from asfosda.server.caller import CALLER, Caller
from asfosda.store import credentials
from asfosda.store.settings import Settings
from asfosda.store.workspace import Workspace

KEY_IN_PATH = re.compile(r"/key/([^/]*)")
COOKIE = "asfosda_key"
PROXY_HEADERS = ("forwarded", "via", "x-real-ip", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto")
MAX_PLAIN_BODY_BYTES = 1_000_000


class Guard:
    def __init__(self, app: ASGIApp, workspace: Workspace, allowed_origins: Collection[str] = ()) -> None:
        self._app = app
        self._workspace = workspace
        self._allowed_origins = allowed_origins
        self._own_names = {"localhost", socket.gethostname().lower(), socket.getfqdn().lower()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        key = _take_key_from_path(scope)
        request = HTTPConnection(scope)
        try:
            caller, limit = await run_in_threadpool(self._admit, request, key)
        except HTTPException as refusal:
            await JSONResponse({"detail": refusal.detail}, refusal.status_code)(scope, receive, send)
            return
        if key and scope["method"] == "GET" and "text/html" in request.headers.get("accept", ""):
            await _exchange_for_cookie(request, key)(scope, receive, send)
            return
        CALLER.set(caller)
        await self._app(scope, _limited(receive, limit), _keeping_key(send, key) if key else send)

    def _admit(self, request: HTTPConnection, key: str | None) -> tuple[Caller, float]:
        settings = self._workspace.settings
        by_own_name = self._check_host(request, settings)
        self._check_origin(request)
        caller = self._identify(request, key, is_local=by_own_name and settings.trust_local and _is_direct(request))
        is_upload = request.headers.get("content-type", "").lower().startswith("multipart/")
        limit = settings.max_upload_mb * 1e6 if is_upload else MAX_PLAIN_BODY_BYTES
        if int(request.headers.get("content-length", 0)) > limit:
            raise _too_large(limit)
        return caller, limit

    def _check_host(self, request: HTTPConnection, settings: Settings) -> bool:
        """Whether the Host is this machine's own, as opposed to a proxy's. Any other is how DNS rebinding gets in."""
        host = _host_name(f"//{request.headers.get('host', '')}")
        if host in self._own_names or _is_loopback(host) or host in ("0.0.0.0", request.scope["server"][0]):
            return True
        if host not in settings.hosts:
            raise HTTPException(403, f"This server does not answer as {host!r}. Add that name to the setting 'hosts'.")
        return False

    def _check_origin(self, request: HTTPConnection) -> None:
        headers = request.headers
        origin = headers.get("origin")
        if origin is None:
            # Another site's page can also make a browser fetch a URL, as an image or a script, with no Origin.
            is_link = headers.get("sec-fetch-dest") == "document" and request.scope["method"] == "GET"
            allowed = headers.get("sec-fetch-site", "none") in ("none", "same-origin") or is_link
        else:
            is_own = origin.partition("://")[2].lower() == headers.get("host", "").lower()
            allowed = is_own or origin in self._allowed_origins
        if not allowed:
            raise HTTPException(403, "Pages of other sites may not use this server.")

    def _identify(self, request: HTTPConnection, key: str | None, *, is_local: bool) -> Caller:
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        if key is None and bearer.startswith(credentials.PREFIX):
            key = bearer
        offered = request.cookies.get(COOKIE) if key is None else key
        if name := offered and credentials.holder_of(self._workspace.db, offered):
            return Caller(name, is_local)
        if key is None and is_local:
            return Caller("local", is_local)
        if key is None and request.scope["method"] == "OPTIONS" and "origin" in request.headers:
            return Caller("preflight")  # Browsers send no credentials with these, and no route answers them.
        problem = "This server needs a personal key" if offered is None else "That key is unknown or was revoked"
        raise HTTPException(401, f"{problem}. On the server, `asfosda access grant STUDIES NAME` makes one.")


def _take_key_from_path(scope: Scope) -> str | None:
    """Remove `/key/<key>` from the request in place, so that neither a route nor the access log sees it."""
    root = scope.get("root_path", "")
    match = KEY_IN_PATH.match(scope["path"].removeprefix(root))
    if match:
        scope["path"] = root + (match.string[match.end() :] or "/")
        scope["raw_path"] = quote(scope["path"]).encode()
    return match[1] if match else None


def _keeping_key(send: Send, key: str) -> Send:
    """A redirect, as from /info to /info/, must lead back under the key."""

    async def with_key(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            if location := headers.get("location"):
                target = urlsplit(location)
                headers["location"] = target._replace(path=f"/key/{key}{target.path}").geturl()
        await send(message)

    return with_key


def _exchange_for_cookie(request: HTTPConnection, key: str) -> Response:
    """Send a browser to the same page without the key in its address."""
    query = request.scope["query_string"].decode("latin-1")
    target = "/" + quote(request.scope["path"]).lstrip("/") + (f"?{query}" if query else "")
    response = RedirectResponse(target, 303, headers={"Referrer-Policy": "no-referrer", "Cache-Control": "no-store"})
    secure = "https" in (request.scope["scheme"], request.headers.get("x-forwarded-proto"))
    response.set_cookie(COOKIE, key, httponly=True, samesite="lax", secure=secure)
    return response


def _is_direct(request: HTTPConnection) -> bool:
    """From this machine, with no sign of a proxy. With its defaults, nginx adds no header but speaks HTTP/1.0."""
    peer = request.client.host if request.client else ""
    proxied = any(header in request.headers for header in PROXY_HEADERS) or request.scope["http_version"] == "1.0"
    return not proxied and (_is_loopback(peer) or peer == request.scope["server"][0])


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return False


def _host_name(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _too_large(limit: float) -> HTTPException:
    return HTTPException(
        413, f"The request is larger than the limit of {limit / 1e6:g} MB. For files, see max_upload_mb."
    )


def _limited(receive: Receive, limit: float) -> Receive:
    """Count the body as it arrives, for clients that do not announce its length."""
    received = 0

    async def counting() -> Message:
        nonlocal received
        message = await receive()
        received += len(message.get("body", b""))
        if received > limit:
            raise _too_large(limit)
        return message

    return counting
