"""A mock of the REST APIs that gcloud and alarms.py call, with one project's resources in memory.

`/API/VERSION/PATH` is the resource `API/PATH`. Most of Google's APIs follow one pattern, which
`_serve` has, and each exception has a method of its own. It needs only the standard library.
"""

import base64
import io
import json
import re
import zipfile
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.support.loopback import LoopbackServer, QuietHandler

NUMBER = "4711"
_STATUSES = {400: "INVALID_ARGUMENT", 403: "PERMISSION_DENIED", 404: "NOT_FOUND"}
_STATUSES[409] = "ALREADY_EXISTS"
_COLLECTIONS = {"functions", "queues", "jobs", "indexes", "serviceAccounts", "subscriptions"}
_COLLECTIONS |= {"alertPolicies", "notificationChannels", "databases", "repositories", "metrics"}
_SLOW_APIS = ("cloudfunctions", "firestore", "artifactregistry", "serviceusage")
"""Their changes answer with an operation."""


class Refusal(Exception):
    pass


def require(condition, status, message):
    if not condition:
        raise Refusal(status, message)


class GoogleApis(LoopbackServer):
    def __init__(self, project):
        self.project = project
        self.resources = {
            f"cloudresourcemanager/projects/{project}": {"projectNumber": NUMBER},
            f"logging/projects/{project}/sinks/_Default": {"name": "_Default", "destination": "d"},
        }
        self.policies = {}
        self.enabled = ["logging.googleapis.com"]
        self.uploaded = []
        self._operations = {}
        self.next_id = 0
        super().__init__(_handler(self))

    def all(self, collection):
        return [each for key, each in self.resources.items() if key.split("/")[-2] == collection]

    def answer(self, method, target, content):
        parts = urlsplit(target)
        if parts.path == "/upload":
            self.uploaded = sorted(zipfile.ZipFile(io.BytesIO(content)).namelist())
            return {}
        _, api, _, path = unquote(parts.path).split("/", 3)
        path = re.sub(rf"^projects/(-|{NUMBER})/", f"projects/{self.project}/", path)
        path, _, verb = path.partition(":")
        body = json.loads(content or "{}")
        if "operations/" in path:
            return self._operations[path]
        if verb.endswith("IamPolicy"):
            return self._policy(f"{api}/{path}", verb, body)
        if api == "cloudfunctions" and "/v1/" in parts.path:
            is_listing = path.endswith(("/functions", "/locations"))
            require(is_listing, 404, "There is no function of the first generation.")
            return {}
        reply = self._special(api, path, verb, body)
        if reply is None:
            reply = self._serve(method, api, path, dict(parse_qsl(parts.query)), body)
        is_slow = api in _SLOW_APIS and method != "GET" and verb != "generateUploadUrl"
        return self._done(api, path, reply) if is_slow else reply

    def _serve(self, method, api, path, query, body):
        key = f"{api}/{path}"
        collection = path.rpartition("/")[2]
        if collection in _COLLECTIONS and method == "GET":
            return {"accounts" if api == "iam" else collection: self._list(key)}
        if collection in _COLLECTIONS or (method == "PUT" and api == "pubsub"):
            return self._create(api, path, query, body)
        if "/collectionGroups/-/" in key:  # An index may be named without its collection.
            same = [
                each
                for each in self._list(key.rpartition("/")[0])
                if each["name"].endswith(f"/{collection}")
            ]
            key = f"{api}/{same[0]['name']}" if same else key
        if "/fields/" in path:
            self._find(key.partition("/collectionGroups/")[0])
            self.resources.setdefault(key, {"name": path, "indexConfig": {}})
        found = self._find(key)
        if method == "DELETE":
            self._delete(key)
            return {}
        if method in ("PATCH", "PUT"):
            mask = query.get("updateMask") or body.get("updateMask") or ",".join(body)
            _update(found, body.get("subscription", body), mask)
        return found

    def _special(self, api, path, verb, body):
        if api == "serviceusage":
            return self._services(path, verb, body)
        if verb == "generateUploadUrl":
            source = {"bucket": f"gcf-v2-uploads-{NUMBER}", "object": "source.zip"}
            return {"uploadUrl": f"{self.url}/upload", "storageSource": source}
        if verb == "generateAccessToken":
            return {"accessToken": "impersonated", "expireTime": "2999-01-01T00:00:00Z"}
        if verb == "generateIdToken":
            claims = {"email": path.rpartition("/")[2], "aud": body["audience"], "exp": 2**32}
            parts = [json.dumps(part).encode() for part in ({"alg": "none"}, claims, "unsigned")]
            return {"token": b".".join(map(base64.urlsafe_b64encode, parts)).decode()}
        if verb == "testIamPermissions":
            return body
        if verb == "bulkDeleteDocuments":
            self._find(f"{api}/{path}")["emptied"] = body["collectionIds"]
            return {}
        if path.endswith("/runtimes"):
            return {"runtimes": [{"name": "python313", "stage": "GA", "environment": "GEN_2"}]}
        if path.endswith("/locations"):
            region = "us-central1"
            return {"locations": [{"name": f"{path}/{region}", "locationId": region}]}
        return None

    def _services(self, path, verb, body):
        def described(name):
            state = "ENABLED" if name in self.enabled else "DISABLED"
            return {"name": f"projects/{NUMBER}/services/{name}", "config": {"name": name}} | {
                "state": state
            }

        name = path.rpartition("/")[2]
        if verb:
            self.enabled += body.get("serviceIds", [name])
            return {}
        if name == "services":
            return {"services": [*map(described, self.enabled)]}
        return described(name)

    def _list(self, key):
        if "/collectionGroups/" in key:
            self._find(key.partition("/collectionGroups/")[0])
        pattern = re.escape(key).replace(r"/\-/", "/[^/]+/") + "/[^/]+"
        return [each for name, each in self.resources.items() if re.fullmatch(pattern, name)]

    def _create(self, api, path, query, body):
        given = [value for name, value in query.items() if name.endswith("Id")]
        id = next(iter(given), body.get("name", self._new_id())).rpartition("/")[2]
        if api == "iam":
            id = f"{body['accountId']}@{self.project}.iam.gserviceaccount.com"
            body = {"email": id}
        elif path.endswith("/indexes"):
            twins = [each for each in self._list(f"{api}/{path}") if each | body == each]
            require(not twins, 409, "index already exists")
        elif path.endswith("/alertPolicies"):
            self._check_alert(body)
        name = path if api == "pubsub" else f"{path}/{id}"
        require(f"{api}/{name}" not in self.resources, 409, f"{name} already exists.")
        if api == "cloudfunctions":
            self._find(f"artifactregistry/{body['buildConfig']['dockerRepository']}")
            service = name.replace("/functions/", "/services/")
            self.resources[f"run/{service}"] = {}
            body["serviceConfig"]["service"] = service
            body |= {"environment": "GEN_2", "state": "ACTIVE"}
        self.resources[f"{api}/{name}"] = body | {"name": name}
        return self.resources[f"{api}/{name}"]

    def _check_alert(self, policy):
        (condition,) = policy["conditions"]
        is_limited = "notificationRateLimit" in policy.get("alertStrategy", {})
        is_of_logs = "conditionMatchedLog" in condition
        require(is_limited == is_of_logs, 400, "A rate limit goes with a log's condition.")
        for channel in policy["notificationChannels"]:
            self._find(f"monitoring/{channel}")

    def _delete(self, key):
        if "/notificationChannels/" in key:
            used = [
                name for each in self.all("alertPolicies") for name in each["notificationChannels"]
            ]
            require(key.partition("/")[2] not in used, 400, "A policy uses this channel.")
        service = key.replace("cloudfunctions/", "run/").replace("/functions/", "/services/")
        for each in (key, service):
            self.resources.pop(each, None)
            self.policies.pop(each, None)

    def _policy(self, key, verb, body):
        self._find(key)
        if verb == "setIamPolicy":
            policy = body["policy"]
            is_conditional = any("condition" in each for each in policy.get("bindings", []))
            require(not is_conditional or policy["version"] == 3, 400, "Use policy version 3.")
            self.policies[key] = policy
        return self.policies.get(key, {"version": 1, "etag": "AA=="})

    def _new_id(self):
        self.next_id += 1
        return str(self.next_id)

    def _find(self, key):
        # For an account that is not there, IAM says that permission is denied.
        status = 403 if key.startswith("iam/") else 404
        require(key in self.resources, status, f"{key}: {_STATUSES[status]}")
        return self.resources[key]

    def _done(self, api, path, resource):
        parent = "" if api == "serviceusage" else "/".join([*path.split("/")[:4], ""])
        name = f"{parent}operations/done{self._new_id()}"
        operation = {"name": name, "done": True, "response": resource}
        operation["metadata"] = {"@type": "type.googleapis.com/Metadata"}
        if api == "cloudfunctions":
            operation["metadata"] = {"stages": [{"name": "SERVICE", "state": "COMPLETE"}]}
        self._operations[name] = operation
        return operation


def _update(resource, changes, mask):
    """Set each field that the mask names, and clear those of them that `changes` lacks."""
    for field in filter(None, mask.split(",")):
        *parents, last = re.sub("_(.)", lambda match: match[1].upper(), field).split(".")
        old = resource
        new = changes
        for parent in parents:
            old = old.setdefault(parent, {})
            new = new.get(parent, {})
        old.pop(last, None)
        if last in new:
            old[last] = new[last]


def _handler(apis):
    class Handler(QuietHandler):
        def serve(self):
            content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status = 200
            try:
                reply = apis.answer(self.command, self.path, content)
            except Refusal as refusal:
                status, message = refusal.args
                reply = {"error": {"code": status, "message": message, "status": _STATUSES[status]}}
            body = json.dumps(reply).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    return Handler
