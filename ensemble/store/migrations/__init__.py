"""Brings a database to this version's schema."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

from ensemble.errors import StoreError
from ensemble.store.schema import REVISION

NEWER_SCHEMA = "newer_schema"


def is_current(connection: Connection) -> bool:
    if not inspect(connection).has_table("alembic_version"):
        return False
    revision: str = connection.scalar(text("SELECT version_num FROM alembic_version")) or ""
    if revision > REVISION:
        raise StoreError(
            f"A newer Maljury wrote this database (schema {revision}; this version knows {REVISION}). "
            "Upgrade Maljury, or use another database.",
            NEWER_SCHEMA,
        )
    return revision == REVISION


def upgrade(connection: Connection) -> None:
    """The caller holds the write lock, so of replicas that start together only the first finds work."""
    if is_current(connection):
        return
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(config, REVISION)
