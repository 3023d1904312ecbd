"""Catch the bugs that are named, or else all that seeds catch, and bring seeds.json up to date."""

import gc
import json
import sys

from tests.simulation.bugs import BUGS, STAGED_BUGS
from tests.simulation.bugs.planting import KNOWN_SEEDS
from tests.simulation.bugs.staged import catch_by_tests


def catch_by_seed(name):
    """Whether a seed catches it. If one does, that is stored."""
    seed = BUGS[name].find()
    print(name, "is NOT CAUGHT" if seed is None else seed, flush=True)
    if seed is not None:
        seeds = json.loads(KNOWN_SEEDS.read_text()) | {name: seed}
        in_order = {each: seeds[each] for each in BUGS if each in seeds}
        KNOWN_SEEDS.write_text(json.dumps(in_order, indent=2) + "\n")
    return seed is not None


if __name__ == "__main__":
    gc.freeze()
    names = sys.argv[1:] or [*BUGS]
    caught = [name for name in names if name not in STAGED_BUGS and catch_by_seed(name)]
    if staged := [name for name in names if name in STAGED_BUGS]:
        caught += catch_by_tests(staged)
    sys.exit(len(caught) < len(names))
