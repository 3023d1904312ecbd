"""Fuzzes one parser, guided by coverage. It needs `pip install atheris`, which no test does.

python -m tests.proof.fuzz journal|value|cursor|cloud-cursor|segment [libFuzzer's options]

An input that breaks the parser is saved in the folder that is printed first.
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import atheris

PACKAGES = ["torpor", "torpor_sql", "torpor_aws", "torpor_gcp", "torpor_azure"]

with atheris.instrument_imports(include=PACKAGES):
    from tests.proof.fuzz_targets import TARGETS
    from tests.proof.mutations import mutate_json

    # Much of Torpor is imported on first use, and would give no guidance if that came later.
    for each in TARGETS.values():
        for good_input in each.seeds():
            each.check(good_input)


def mutate(data, most, seed):
    """Changing bytes nearly always spoils JSON, so half of the changes are made to its tree."""
    if seed % 2:
        with contextlib.suppress(ValueError, RecursionError):
            return mutate_json(data, seed)[:most]
    return atheris.Mutate(data, most)


def main():
    if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
        sys.exit(__doc__)
    program, name, *options = sys.argv
    target = TARGETS[name]
    folder = Path(tempfile.mkdtemp(prefix="torpor-fuzz-"))
    print(folder, flush=True)
    for number, seed in enumerate(target.seeds()):
        (folder / f"seed-{number}").write_bytes(seed)
    defaults = ["-max_total_time=40", "-timeout=10", f"-artifact_prefix={folder}/"]
    atheris.Setup([program, *defaults, *options, str(folder)], target.check, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
