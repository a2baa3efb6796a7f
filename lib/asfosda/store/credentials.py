"""Personal keys for clients on other machines. Only their hashes are stored."""

import hashlib
import secrets

from asfosda.errors import AsfosdaError, NotFoundError
from asfosda.store.database import Database, now

PREFIX = "asf_"


def grant(db: Database, name: str, who: str) -> str:
    """A new key for the person called `name`. It cannot be shown again."""
    name, key = name.strip(), PREFIX + secrets.token_hex(20)
    if not name or not name.isprintable():
        raise AsfosdaError(f"{name!r} cannot name a person. Give the name that the history should show.")
    with db.transaction():
        if db.row("SELECT 1 FROM credentials WHERE name = ?", name):
            raise AsfosdaError(f"{name!r} already has a key. Revoke it first, or use another name.")
        db.put("credentials", name=name, digest=_hashed(key), created=now())
        db.log(who, "access granted", name=name)
    return key


def revoke(db: Database, name: str, who: str) -> None:
    with db.transaction():
        if not db.run("DELETE FROM credentials WHERE name = ?", name.strip()).rowcount:
            raise NotFoundError(f"{name!r} has no key.")
        db.log(who, "access revoked", name=name)


def holders(db: Database) -> list[dict[str, str]]:
    return [dict(row) for row in db.rows("SELECT name, created FROM credentials ORDER BY name")]


def holder_of(db: Database, key: str) -> str | None:
    return db.value("SELECT name FROM credentials WHERE digest = ?", _hashed(key))


def _hashed(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()
