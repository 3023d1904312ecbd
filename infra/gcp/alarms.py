"""Makes or removes a deployment's alarms in Cloud Monitoring. deploy.sh and remove.sh run it.

An alarm that exists keeps its channels, and stays off if it was switched off, so what you change
in the console lasts. It needs only Python's own library, and gcloud for the login.
"""

from __future__ import annotations

import argparse
import json
import math
import subprocess
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
from typing import Any

_PAUSES = (5, 10, 15, 30, 60, 60)
"""Seconds between tries, while Cloud Monitoring has not yet heard of a new metric."""


def policies(name: str, timeout: int) -> list[dict[str, Any]]:
    """The alerting policies of the function `name`, without their channels."""
    logged = (
        f'resource.type="cloud_run_revision" AND resource.labels.service_name="{name}" '
        'AND severity>=ERROR AND jsonPayload.logger=~"^torpor" '
        'AND jsonPayload.logger!="torpor.workflow"'
    )
    stalled = 'jsonPayload.message:"is stalled:"'
    # One sweep may last as long as the function's timeout, and no other starts meanwhile.
    minutes = math.ceil(timeout / 60) + 5
    no_sweep = {
        "filter": f'metric.type="logging.googleapis.com/user/{name}-sweeps" '
        'AND resource.type="cloud_run_revision"',
        "aggregations": [
            {
                "alignmentPeriod": f"{minutes * 60}s",
                "perSeriesAligner": "ALIGN_SUM",
                "crossSeriesReducer": "REDUCE_SUM",
            }
        ],
        "comparison": "COMPARISON_LT",
        "thresholdValue": 1,
        "duration": "60s",
        "evaluationMissingData": "EVALUATION_MISSING_DATA_ACTIVE",
    }

    def policy(title: str, advice: str, **condition: Any) -> dict[str, Any]:
        made = {
            "displayName": f"Torpor {name}: {title}",
            "documentation": {"content": advice, "mimeType": "text/markdown"},
            "userLabels": {"torpor": name},
            "combiner": "OR",
            "conditions": [{"displayName": title, **condition}],
        }
        if "conditionMatchedLog" in condition:
            made["alertStrategy"] = {"notificationRateLimit": {"period": "3600s"}}
        return made

    return [
        policy(
            "sweeps are failing",
            f"No sweep has succeeded for {minutes} minutes. Run `torpor doctor`.",
            conditionThreshold=no_sweep,
        ),
        policy(
            "a run is stalled",
            "Run `torpor list --status stalled`, and then `torpor show ID`.",
            conditionMatchedLog={"filter": f"{logged} AND {stalled}"},
        ),
        policy(
            "errors",
            "A wake, a request or an event failed. The log has the cause. Run `torpor doctor`.",
            conditionMatchedLog={"filter": f"{logged} AND NOT {stalled}"},
        ),
    ]


class Monitoring:
    """The part of Cloud Monitoring's REST API that belongs to one deployment."""

    def __init__(self, project: str, name: str) -> None:
        self._project = f"projects/{project}"
        self._name = name
        self._token = _gcloud("auth", "print-access-token")
        override = _gcloud("config", "get-value", "api_endpoint_overrides/monitoring")
        self._endpoint = override or "https://monitoring.googleapis.com/"

    def ours(self, collection: str) -> list[dict[str, Any]]:
        """Those that have this deployment's label."""
        found = []
        query = {}
        while True:
            page = self.call("GET", f"{self._project}/{collection}", **query)
            for each in page.get(collection, []):
                if each.get("userLabels", {}).get("torpor") == self._name:
                    found.append(each)
            if not page.get("nextPageToken"):
                return found
            query = {"pageToken": page["nextPageToken"]}

    def create(self, collection: str, resource: dict[str, Any]) -> Any:
        path = f"{self._project}/{collection}"
        for pause in _PAUSES:
            try:
                return self.call("POST", path, resource)
            except urllib.error.HTTPError as error:
                if error.code != 404:
                    raise
            time.sleep(pause)
        return self.call("POST", path, resource)

    def call(self, method: str, path: str, body: Any = None, **query: str) -> Any:
        request = urllib.request.Request(
            f"{self._endpoint}v3/{path}?{urllib.parse.urlencode(query)}",
            None if body is None else json.dumps(body).encode(),
            {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"},
            method=method,
        )
        with urllib.request.urlopen(request, timeout=60) as reply:
            return json.load(reply)


def make(api: Monitoring, options: argparse.Namespace) -> None:
    """Create the alarms, or bring those that exist up to date."""
    existing = {each["displayName"]: each for each in api.ours("alertPolicies")}
    emails = options.email
    if not (emails or existing) and options.default_email:
        emails = [options.default_email]
    channels = [_channel(api, options.name, email) for email in dict.fromkeys(emails)]
    is_heard = True
    for policy in policies(options.name, options.timeout):
        old = existing.get(policy["displayName"])
        # A policy that is missing beside the others tells whom they tell.
        like = old or next(iter(existing.values()), {})
        told = sorted({*like.get("notificationChannels", []), *channels})
        policy["notificationChannels"] = told
        is_heard = is_heard and bool(told)
        if old is None:
            api.create("alertPolicies", policy)
        else:
            mask = "conditions,documentation,notificationChannels"
            api.call("PATCH", old["name"], policy, updateMask=mask)
    if not is_heard:
        sys.stderr.write("Nobody is told of the alarms. Deploy with --alarm EMAIL.\n")


def remove(api: Monitoring) -> None:
    """Delete the deployment's alarms and their channels."""
    for collection in ("alertPolicies", "notificationChannels"):
        for each in api.ours(collection):
            api.call("DELETE", each["name"])


def _channel(api: Monitoring, name: str, email: str) -> str:
    """The resource name of the channel to this address, which is made if need be."""
    for each in api.ours("notificationChannels"):
        if each["labels"].get("email_address") == email:
            return str(each["name"])
    channel = {
        "type": "email",
        "displayName": f"Torpor {name}: {email}",
        "labels": {"email_address": email},
        "userLabels": {"torpor": name},
    }
    return str(api.create("notificationChannels", channel)["name"])


def _gcloud(*arguments: str) -> str:
    done = subprocess.run(["gcloud", *arguments, "--quiet"], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr.strip())
    return done.stdout.strip()


def main() -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("verb", choices=["make", "remove"])
    parser.add_argument("--project", required=True)
    parser.add_argument("--name", required=True)
    parser.add_argument("--timeout", type=int, default=300)
    parser.add_argument("--email", action="append", default=[])
    parser.add_argument("--default-email", help="is told if the alarms are new and name nobody")
    options = parser.parse_args()
    api = Monitoring(options.project, options.name)
    try:
        if options.verb == "make":
            make(api, options)
        else:
            remove(api)
    except urllib.error.HTTPError as error:
        sys.exit(f"Cloud Monitoring refused ({error.code}): {error.read().decode()}")
    except OSError as error:
        sys.exit(f"Cloud Monitoring cannot be reached: {error}")


if __name__ == "__main__":
    main()
