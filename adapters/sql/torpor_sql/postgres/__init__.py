"""The Postgres store. `store.PostgresStore` runs on any `Driver`; this opens it on psycopg."""

from torpor.model.errors import StoreError
from torpor.model.store import Store


async def open_store(url: str) -> Store:
    """Connect to a `postgresql://` URL, and create or update the schema `torpor` if need be."""
    from torpor_sql.postgres.schema import migrate
    from torpor_sql.postgres.transaction import JoinableStore

    try:
        from torpor_sql.postgres.pool import Pool
    except ImportError as error:
        raise StoreError(
            'The Postgres store needs psycopg. Install it: pip install "psycopg[binary]"'
        ) from error

    pool = Pool(url)
    try:
        await migrate(pool)
    except BaseException:
        await pool.close()
        raise
    return JoinableStore(pool, pool.listen)
