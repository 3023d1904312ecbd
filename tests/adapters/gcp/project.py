"""A user's project folder, as `torpor init gcp` lays it out, with stand-ins on its PATH."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from tests.support.rigs import ROOT
from torpor_gcp.testing.cloud import PROJECT

URL = "https://torpor-4711.us-central1.run.app"
RUNNER, CALLER, BUILDER = (
    f"torpor-{role}@{PROJECT}.iam.gserviceaccount.com" for role in ("runner", "caller", "build")
)
_PACKER = (
    "torpor_cli/__init__.py",
    "torpor_cli/bundle/__init__.py",
    "torpor_cli/bundle/syntax.py",
    "torpor_cli/bundle/tools.py",
    "torpor_cli/bundle/uploads.py",
)


class Project:
    """`monitoring` is the `GoogleApis` that takes its alarms."""

    def __init__(self, root, monitoring=None):
        self.root = root
        self.app = root / "app"
        self.scripts = root / "infra" / "gcp"
        self.monitoring = monitoring
        self.path = f"{root / 'bin'}:{os.environ['PATH']}"
        self.resources = {"projects": {PROJECT: {"number": "4711"}}, "data": {"order-42": {}}}
        self.failing = []
        self.environment = {}
        shutil.copytree(ROOT / "infra" / "gcp", self.scripts)
        for script in self.scripts.glob("*.sh"):
            script.write_text(script.read_text().replace("examples/countdown", "app"))
        self.write("app/on_gcp.py")
        self.vendor("1")
        stand_in = shlex.join([sys.executable, "-SI", str(Path(__file__).with_name("gcloud.py"))])
        self.program("gcloud", f'exec {stand_in} "$@"')
        self.program("torpor", 'echo "ran torpor $* with $TORPOR_TOKEN"')
        self.program("sleep", "")
        # A version manager's python3 takes ten times as long to start. This one has no packages.
        (root / "bin" / "python3").symlink_to(Path(sys.executable).resolve())

    def write(self, name, text=""):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)
        return self.root / name

    def program(self, name, script):
        self.write(f"bin/{name}", f"#!/bin/sh\n{script}\n").chmod(0o755)

    def vendor(self, build):
        """A wheel with only the part of Torpor that package.sh runs."""
        with zipfile.ZipFile(self.write("vendor/torpor-0.1.0-py3-none-any.whl"), "w") as wheel:
            wheel.writestr("build", build)
            for name in _PACKER:
                wheel.write(ROOT / "cli" / name, name)

    def run(self, script, *arguments, code=0, project=("--project", PROJECT), stdin=None):
        """Gives stdout, or after a failure stderr. `said` and `warned` then have both."""
        file = self.root / "gcloud.json"
        state = {"resources": self.resources, "failing": self.failing, "calls": []}
        file.write_text(json.dumps(state | {"monitoring": f"{self.monitoring.url}/monitoring/"}))
        done = subprocess.run(
            [self.scripts / f"{script}.sh", *project, *arguments],
            env={"PATH": self.path, "GCLOUD_STATE": str(file), **self.environment},
            cwd="/",
            stdin=stdin or subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == code, done.stderr
        state = json.loads(file.read_text())
        self.resources = {kind: found for kind, found in state["resources"].items() if found}
        self.failing = state["failing"]
        self.calls = state["calls"]
        self.said = done.stdout
        self.warned = done.stderr
        return done.stdout if code == 0 else done.stderr

    def package(self, name, code=0):
        said = self.run("package", self.root / name, code=code, project=())
        files = (path for path in (self.root / name).rglob("*") if path.is_file())
        return said if code else {str(path.relative_to(self.root / name)) for path in files}
