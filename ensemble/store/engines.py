"""All that differs between SQLite and PostgreSQL. Connections are in autocommit mode, until they write."""

import contextlib
import os
import sqlite3
import time
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from ensemble.errors import SettingsError, StoreError
from ensemble.settings import Settings

FILE_NAME = "maljury.db"
LOCK_WAIT = 10
_WRITE_LOCK = int.from_bytes(b"maljury")
_POSTGRESQL_DEFAULTS = {
    "connect_timeout": "3",
    "tcp_user_timeout": "10000",
    "keepalives_idle": "10",
    "keepalives_interval": "2",
    "client_encoding": "utf8",
    "application_name": "maljury",
}


def create(settings: Settings) -> Engine:
    url = _url(settings)
    options: dict[str, Any] = {"isolation_level": "AUTOCOMMIT", "pool_size": 6, "pool_reset_on_return": None}
    if url.get_backend_name() == "sqlite":
        _make_private(Path(url.database or ""))
        engine = create_engine(url, paramstyle="named", connect_args={"timeout": LOCK_WAIT}, **options)
        event.listen(engine, "connect", _set_up_sqlite)
        return engine
    url = url.set(drivername="postgresql+psycopg", query={**_POSTGRESQL_DEFAULTS, **url.query})
    return create_engine(url, **options)


def begin_writing(connection: Connection) -> None:
    if connection.dialect.name == "sqlite":
        _run(connection, "BEGIN IMMEDIATE")
    else:  # the second limit takes the lock from a replica that froze while it held it
        _run(
            connection,
            f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '{LOCK_WAIT}s'; "
            f"SET LOCAL idle_in_transaction_session_timeout = '{LOCK_WAIT}s'; "
            f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})",
        )


def commit(connection: Connection) -> None:
    try:
        _driver(connection).commit()
    except Exception:
        connection.invalidate()  # it may still hold the lock
        raise


def roll_back(connection: Connection) -> None:
    try:
        _driver(connection).rollback()
    except Exception:
        connection.invalidate()


def has_died(connection: Connection) -> bool:
    return connection.invalidated or bool(getattr(_driver(connection), "closed", False))


def _driver(connection: Connection) -> Any:
    return connection.connection.driver_connection


def _run(connection: Connection, sql: str) -> None:
    _driver(connection).execute(sql)


def _url(settings: Settings) -> URL:
    if not settings.database_url:
        return URL.create("sqlite", database=str(settings.home / FILE_NAME))
    with contextlib.suppress(ArgumentError, ValueError):
        url = make_url(settings.database_url.get_secret_value().strip())
        if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:") and not url.host:
            return url.set(database=str(Path(url.database or "").expanduser()))
        # An @ that was not escaped would put the rest of the password into the host, and so into errors.
        if url.get_backend_name() in ("postgresql", "postgres") and "@" not in (url.host or ""):
            return url
    raise SettingsError(
        "MALJURY_DATABASE_URL must be postgresql://USER:PASSWORD@HOST/DATABASE, with the password "
        "percent-encoded, or sqlite:///PATH."
    )


def _make_private(path: Path) -> None:
    """SQLite gives its journal files the mode of the database."""
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):  # closing an existing one would drop this process's locks
            os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    except OSError as error:
        raise StoreError(
            f"Cannot create {path}: {error.strerror}. Set MALJURY_HOME to another folder."
        ) from None


def _set_up_sqlite(driver: sqlite3.Connection, _: object) -> None:
    deadline = time.monotonic() + LOCK_WAIT
    while True:
        try:
            driver.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:  # this statement does not wait for another process
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    driver.execute("PRAGMA synchronous = FULL")
    driver.execute("PRAGMA wal_autocheckpoint = 4000")
    driver.execute("PRAGMA journal_size_limit = 67108864")
