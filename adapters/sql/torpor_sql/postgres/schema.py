"""Bringing the schema `torpor` up to date, from the files in migrations/.

Each migration adds a row to `torpor.format`: its own number, and as `oldest` the lowest format
whose code can still use the schema. One that only adds something repeats the `oldest` before it,
so that the build before it keeps working. A migration that has been released never changes.
"""

from importlib.resources import files

from torpor.model.errors import StoreError, StoreUnavailable
from torpor_sql.postgres.driver import Driver
from torpor_sql.rows import newer_format

FORMAT = 2
"""The number of the last migration."""

_LOCK = int.from_bytes(b"torpor")
_EXISTS = (
    "SELECT 'yes' FROM pg_catalog.pg_tables WHERE schemaname = 'torpor' AND tablename = 'format'"
)


def migrations() -> list[str]:
    """The SQL that leads to format 1, to format 2, and so on."""
    found = (files("torpor_sql.postgres") / "migrations").iterdir()
    return [
        file.read_text("utf-8") for file in sorted(found, key=str) if file.name.endswith(".sql")
    ]


async def stored_format(driver: Driver) -> int:
    """0 where there is no store yet. Raises `NewerFormat` for one that may not be used."""
    if not await driver.fetch(_EXISTS, ()):
        return 0
    [text] = await driver.fetch("SELECT max(format)::text FROM torpor.format", ())
    found = int(text or 0)
    if found > FORMAT:
        [text] = await driver.fetch("SELECT max(oldest)::text FROM torpor.format", ())
        oldest = int(text or 0)
        if oldest > FORMAT:
            raise newer_format("The Postgres schema torpor", oldest, FORMAT)
    return found


async def migrate(driver: Driver) -> None:
    """Safe when many processes start together. It only reads where there is nothing to do."""
    while (found := await stored_format(driver)) < FORMAT:
        # One statement, so that the lock works behind a pooler and a frozen client cannot hold it.
        script = f"""DO $migrate$ BEGIN
            PERFORM pg_advisory_xact_lock({_LOCK});
            IF EXISTS ({_EXISTS}) THEN
                IF (SELECT max(format) FROM torpor.format) > {found} THEN RETURN; END IF;
            END IF;
            EXECUTE $file${migrations()[found]}$file$;
        END $migrate$"""
        try:
            await driver.fetch(script, ())
        except StoreUnavailable:
            raise
        except StoreError as error:
            # Under a stricter default isolation, the script cannot see that another came first.
            if await stored_format(driver) == found:
                raise StoreError(_cannot_migrate(found, error)) from error


def _cannot_migrate(found: int, error: StoreError) -> str:
    if found == 0:
        return f"Cannot set up the schema torpor. {error}"
    return (
        f"Cannot upgrade the schema torpor from format {found}. {error}. "
        "Run `torpor list` once as the user who owns its tables."
    )
