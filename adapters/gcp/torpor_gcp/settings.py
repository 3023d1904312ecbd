"""What a function must be told, since Google tells it neither its URL nor its time limit."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from torpor.model.duration import to_seconds
from torpor.model.errors import BadInput
from torpor_gcp.timer import DEADLINES, QUEUE
from torpor_gcp.tokens import Aliases

GOOGLE_CERTS = "https://www.googleapis.com/oauth2/v1/certs"

_EMAIL = r"[^@\s,]+@[^@\s,]+"
_REQUIRED = {
    # SQLite would be a file in one instance's memory, lost with all its runs when that stops.
    "TORPOR_STORE": ("firestore://PROJECT", r"(?i)(?!sqlite:)[a-z]+://.+"),
    "TORPOR_GCP_QUEUE": ("projects/PROJECT/locations/REGION/queues/NAME", QUEUE.pattern),
    "TORPOR_GCP_URL": ("https://NAME-PROJECT_NUMBER.REGION.run.app", r"https?://[^\s?#/][^\s?#]*"),
    "TORPOR_GCP_CALLER": ("ACCOUNT@PROJECT.iam.gserviceaccount.com", _EMAIL),
}


class Settings(NamedTuple):
    """The function's environment variables, read and checked."""

    store: str
    queue: str
    url: str
    caller: str
    allowed: frozenset[str]
    timeout: float
    token: str | None
    certs_url: str
    tasks_emulator: str | None
    aliases: Aliases | None


def read_settings(environment: Mapping[str, str]) -> Settings:
    """Raises `BadInput`, naming every setting that is missing or wrong."""
    given = {name: value.strip() for name, value in environment.items() if value.strip()}
    wrong = {
        name: form
        for name, (form, pattern) in _REQUIRED.items()
        if not re.fullmatch(pattern, given.get(name, ""), re.ASCII)
    }
    allowed = given.get("TORPOR_GCP_ALLOW", "").lower().replace(",", " ").split()
    if not all(re.fullmatch(_EMAIL, email) for email in allowed):
        wrong["TORPOR_GCP_ALLOW"] = "'EMAIL EMAIL'"
    try:
        timeout = to_seconds(given.get("TORPOR_GCP_TIMEOUT", "60"))
    except ValueError:
        timeout = 0
    if not 1 <= timeout <= DEADLINES[1]:
        wrong["TORPOR_GCP_TIMEOUT"] = f"SECONDS_UP_TO_{DEADLINES[1]}"
    if wrong:
        faults = [f"{name} {'cannot be used' if name in given else 'is not set'}" for name in wrong]
        # Without --source, gcloud would upload the current folder as the function's code.
        raise BadInput(
            f"{', '.join(faults)}. infra/gcp/deploy.sh sets all that the function needs. By hand:\n"
            f"    gcloud functions deploy {given.get('K_SERVICE', 'NAME')} --region=REGION "
            "--source=FOLDER_FROM_PACKAGE_SH "
            f"--update-env-vars={','.join(f'{name}={form}' for name, form in wrong.items())}"
        )
    caller = given["TORPOR_GCP_CALLER"].lower()
    return Settings(
        given["TORPOR_STORE"],
        given["TORPOR_GCP_QUEUE"],
        given["TORPOR_GCP_URL"].rstrip("/"),
        caller,
        frozenset([caller, *allowed]),
        timeout,
        given.get("TORPOR_TOKEN"),
        given.get("TORPOR_GCP_CERTS_URL", GOOGLE_CERTS),
        given.get("TORPOR_GCP_TASKS_EMULATOR"),
        _aliases(given),
    )


def _aliases(given: Mapping[str, str]) -> Aliases | None:
    """Google sets `K_SERVICE`. The queue is in the function's project and region."""
    if "K_SERVICE" not in given:
        return None
    _, project, _, region, *_ = given["TORPOR_GCP_QUEUE"].split("/")
    return Aliases(given["K_SERVICE"], project, region)
