"""What happens when the journal has a patch that the code does not ask about.

Such code is either older than the patch, and would take the old path, or newer, with the `if`
removed. Nothing in the code says which. So a patch is recorded with the builds that were deployed
before the one that recorded it.

- One of those builds refuses the run. It leaves it for a newer one, and in the end stalls it.
- Any other build goes on, and notes in the journal that it ignored the patch.

The order of deployment can mislead, as when two builds start at the same moment. Then old code may
take the old path after all. If the patched code later finds that it does not fit a journal in which
its patch was ignored, it replays again as though the patch had never been recorded.
"""

from collections.abc import Sequence
from typing import NamedTuple

from torpor.model import journal as j
from torpor.replay.matching import ReplayMismatch
from torpor.replay.turns import RecordedTurn

_EARLIER_BUILDS = 5
_BUILD_LENGTH = 8


class Builds(NamedTuple):
    """The build that is replaying, and those that were first deployed before it, oldest first."""

    current: str = ""
    earlier: Sequence[str] = ()


UNKNOWN_BUILDS = Builds()


class OlderThanPatch(ReplayMismatch):
    """The code is from before a patch that the run has taken."""


class Patches:
    """The patches of one execution."""

    def __init__(self, builds: Builds) -> None:
        self.in_force: set[str] = set()
        self._build = builds.current[:_BUILD_LENGTH]
        self._earlier = [build[:_BUILD_LENGTH] for build in builds.earlier[-_EARLIER_BUILDS:]]
        self._asked: set[str] = set()
        self._unasked: dict[str, j.Patched] = {}
        self._ignored: set[j.PatchIgnored] = set()

    def note_turn(self, recorded: RecordedTurn) -> None:
        for name, patch in recorded.patches.items():
            if name not in self._asked:
                self._unasked[name] = patch.entry
                self._ignored = {entry for entry in self._ignored if entry.name != name}
        self._ignored.update(recorded.ignored_patches)

    def note_question(self, name: str) -> None:
        self._asked.add(name)
        self._unasked.pop(name, None)

    def new_entry(self, name: str) -> j.Patched:
        return j.Patched(name, self._earlier or None)

    def check_age(self) -> None:
        """Raises `OlderThanPatch`, unless an `accept` has let this build ignore the patch."""
        for patch in self._unasked.values():
            if self._is_refused(patch):
                raise OlderThanPatch(
                    f'it has taken the path of ctx.patched("{patch.name}"), and this code is '
                    "older than that patch. Nothing was run or lost.\n"
                    "Deploy the code that has the patch. Or retry the run with accept, to send it "
                    "down the old path if it still fits there."
                )

    def ignore_unasked(self) -> list[j.Entry]:
        """At the end of a replay: the entries that say which patches the code passed over."""
        if not self._unasked:
            return []
        noted = {entry.name for entry in self._ignored}
        added = [
            j.PatchIgnored(name, self._build)
            for name, patch in self._unasked.items()
            if name not in noted or self._is_refused(patch)
        ]
        self._unasked = {}
        return [*added]

    def _is_refused(self, patch: j.Patched) -> bool:
        is_older = self._build in (patch.earlier_builds or ())
        return is_older and j.PatchIgnored(patch.name, self._build) not in self._ignored


def without_ignored_patches(entries: list[j.Entry]) -> list[j.Entry] | None:
    """The journal as the code that ignored patches saw it. None if no patch was ignored."""
    ignored: set[str] = set()
    kept = []
    for entry in reversed(entries):
        if type(entry) is j.PatchIgnored:
            ignored.add(entry.name)
        if not (type(entry) is j.Patched and entry.name in ignored):
            kept.append(entry)
    return kept[::-1] if ignored else None
