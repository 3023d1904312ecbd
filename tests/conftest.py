"""Settings for every test: nothing leaves loopback, and in CI nothing is skipped."""

import collections
import gc
import os

import pytest
from hypothesis import settings

for name in ("TORPOR_STORE", "TORPOR_TOKEN", "TORPOR_BLOBS", "AWS_PROFILE", "AWS_SESSION_TOKEN"):
    os.environ.pop(name, None)
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_EC2_METADATA_DISABLED="true",
    SAM_CLI_TELEMETRY="0",
    NO_GCE_CHECK="true",
    DENO_NO_UPDATE_CHECK="1",
    DO_NOT_TRACK="1",
)

settings.register_profile("torpor", derandomize=True, deadline=None, database=None)
settings.load_profile("torpor")


def pytest_configure(config):
    config.addinivalue_line("markers", "server: a behaviour test on a store that needs a server")
    config.addinivalue_line(
        "markers", "varies_only_code(parameter): the emulators run only its first and last value"
    )


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The tests and their imports live to the end, so the garbage collector need not look there."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    from tests.support.scheduling import Scheduling

    return Scheduling(config, log) if config.option.dist == "loadfile" else None


@pytest.fixture
def no_google_credentials(monkeypatch):
    """Keeps Google's clients from looking for credentials, or for a metadata server."""
    import google.auth
    from google.auth.exceptions import DefaultCredentialsError

    def default(*args, **kwargs):
        raise DefaultCredentialsError("Your default credentials were not found.")

    monkeypatch.setattr(google.auth, "default", default)
    for name in list(os.environ):
        if name.startswith(("GOOGLE_", "GCE_", "TORPOR_GCP_", "FIRESTORE_", "K_REVISION")):
            monkeypatch.delenv(name)


def pytest_terminal_summary(terminalreporter):
    """Give each reason for a skip once. pytest's own summary has a line for every test."""
    skipped = terminalreporter.stats.get("skipped", [])
    for reason, count in collections.Counter(each.longrepr[-1] for each in skipped).items():
        terminalreporter.write_line(f"{reason} [{count}]", yellow=True)


def _refuse_skip(report):
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"Nothing may be skipped in CI. {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _refuse_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _refuse_skip((yield))
