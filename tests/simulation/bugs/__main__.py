"""Bring seeds.json up to date, for the bugs that are named or else for all of them."""

import json
import sys

from tests.simulation.bugs import BUGS
from tests.simulation.bugs.planting import KNOWN_SEEDS

if __name__ == "__main__":
    missed = []
    for name in sys.argv[1:] or BUGS:
        seed = BUGS[name].find()
        print(name, "is NOT CAUGHT" if seed is None else seed, flush=True)
        if seed is None:
            missed.append(name)
            continue
        seeds = json.loads(KNOWN_SEEDS.read_text()) | {name: seed}
        in_order = {each: seeds[each] for each in BUGS if each in seeds}
        KNOWN_SEEDS.write_text(json.dumps(in_order, indent=2) + "\n")
    sys.exit(bool(missed))
