"""The timer on Supabase: a pg_cron job that watches the store. See migrations/ for its half."""

from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from torpor.model.ownership import SilentTimer
from torpor_sql.postgres.driver import Driver

if TYPE_CHECKING:
    from torpor.model.checks import Examination, Finding

_KEY = "SELECT key FROM torpor.functions WHERE app = $1::text"
_REGISTER = "SELECT torpor.register_function($1::text, $2::text)"
_FORGET_RING = "DELETE FROM torpor.rings WHERE id = $1::text RETURNING id"
_IS_ACTIVE = "SELECT active::text FROM cron.job WHERE jobname = 'torpor'"
_LAST_FAILURE = """
    SELECT return_message FROM (
        SELECT status, return_message FROM cron.job_run_details
        WHERE jobid IN (SELECT jobid FROM cron.job WHERE jobname = 'torpor')
        ORDER BY runid DESC LIMIT 1
    ) last WHERE status = 'failed'"""

_SCHEDULE = """Run this in the database, as the role that ran the migrations:
    SELECT cron.unschedule(jobid) FROM cron.job WHERE jobname = 'torpor';
    SELECT cron.schedule('torpor', '* * * * *', 'CALL torpor.watch()');"""
_SEE_REPLIES = """See where rings go, and their replies. If the URL is wrong, set TORPOR_URL:
    SELECT url FROM torpor.functions;
    SELECT status_code, error_msg FROM net._http_response ORDER BY id DESC LIMIT 9;"""
_SEE_LOG = "Read the function's log in Supabase's dashboard. It must have verify_jwt = false."


class Cron(SilentTimer):
    """The job's dealings with one function.

    Args:
        driver: Reaches the database that the job runs in.
        home: The URL that Supabase gives the function, which names it.
        url: Where the database reaches it.
    """

    def __init__(self, driver: Driver, home: str, url: str) -> None:
        parts = urlsplit(home)
        super().__init__(parts.netloc + parts.path)
        self._driver = driver
        self._url = url
        self._key: str | None = None
        self._is_registered = False

    async def key(self, app: str) -> str | None:
        """What the app's rings carry. None until a function has registered."""
        if self._key is None:
            self._key = next(iter(await self._driver.fetch(_KEY, (app,))), None)
        return self._key

    async def register(self, app: str) -> None:
        """Have the app's rings sent here. Call it only once the app is known to be this one's."""
        if not self._is_registered:
            [self._key] = await self._driver.fetch(_REGISTER, (app, self._url))
            self._is_registered = True

    async def ring_again(self, id: str) -> None:
        """Have the job repeat a ring when it next looks, and not after a pause."""
        await self._driver.fetch(_FORGET_RING, (id,))

    async def examine(self, app: str) -> "Examination":
        """For `torpor doctor`."""
        from torpor.model.checks import Examination

        return Examination(
            findings=[await self._examine_job()],
            fixes={"function": _SEE_LOG, "timer": _SEE_REPLIES, "far timer": _SEE_REPLIES},
            url=self._url,
        )

    async def _examine_job(self) -> "Finding":
        from torpor.model.checks import Finding

        if "true" not in await self._driver.fetch(_IS_ACTIVE, ()):
            detail = "pg_cron has no active job named torpor, so nothing wakes a run."
            return Finding("cron job", "fault", detail, _SCHEDULE)
        if failures := await self._driver.fetch(_LAST_FAILURE, ()):
            fix = "Mend that cause. pg_cron starts the job again each minute."
            return Finding("cron job", "fault", f"Its last run failed: {failures[0]}", fix)
        return Finding("cron job", "ok", "pg_cron's job is active.")
