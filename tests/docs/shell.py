"""One shell, into which a test types a page's commands as a reader would."""

import contextlib
import os
import shlex
import signal
import subprocess

from tests.docs.test_docs import ROOT, parse


def commands_of(page):
    """The lines of a page's `sh` blocks, and those of its `console` blocks that have a prompt."""
    for block in parse(ROOT / page):
        lines = block.content.splitlines()
        if block.info == "sh":
            yield from lines
        elif block.info == "console":
            yield from (line.removeprefix("$ ") for line in lines if line.startswith("$ "))


class Shell(contextlib.AbstractContextManager):
    """Runs in `folder`, with the programs in `tools` ahead of the system's. It ends its jobs."""

    def __init__(self, folder, scratch, tools):
        self._output = scratch / "output"
        settings = {
            "PATH": f"{tools}{os.pathsep}{os.defpath}",
            "PIP_CONSTRAINT": f"{ROOT.as_uri()}/requirements/core.txt",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_COMPILE": "0",
            "PYTHONDONTWRITEBYTECODE": "",  # Or each command would compile its imports anew.
        }
        self._bash = subprocess.Popen(
            ["bash"],
            cwd=folder,
            env=os.environ | settings,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def type(self, command):
        """Give the command's exit status, and what it printed."""
        output = shlex.quote(str(self._output))
        print(f"{{ {command}\n}} < /dev/null > {output} 2>&1; echo $?", file=self._bash.stdin)
        self._bash.stdin.flush()
        status = int(self._bash.stdout.readline())
        return status, self._output.read_text(encoding="utf-8")

    def succeeds(self, command):
        """Give what the command printed."""
        status, output = self.type(command)
        assert status == 0, f"$ {command}\n{output}"
        return output

    def __exit__(self, *exc):
        os.killpg(self._bash.pid, signal.SIGKILL)
        self._bash.communicate()
