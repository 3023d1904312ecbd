"""What the workers' observers and traces say. Each note is a line of one file."""

import json
import os
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple


class Note(NamedTuple):
    kind: str
    run: str
    value: str


def add_note(kind, run, value=""):
    with Path(os.environ["EFFECTS"]).with_name("notes").open("a") as notes:
        notes.write(json.dumps(Note(kind, run, value)) + "\n")


def read_notes(folder):
    path = folder / "notes"
    path.touch()
    return [Note(*json.loads(line)) for line in path.read_text().split("\n")[:-1]]


def faults_in(notes):
    told = Counter(note for note in notes if note.kind == "result")
    faults = [f"{note.run}: an observer heard a result twice" for note, n in told.items() if n > 1]
    traces = defaultdict(set)
    for note in notes:
        if note.kind == "span":
            traces[note.run].add(note.value)
    return faults + [f"{run} has {len(ids)} traces" for run, ids in traces.items() if len(ids) > 1]


def met_by_old_build(notes):
    """Which of the new build's "patch" and "version" an old worker has found in a run."""
    patched = set()
    met = set()
    for note in notes:
        if note.kind == "patch":
            patched.add(note.run)
        elif note.kind == "old build's wake" and note.run in patched:
            met.add("patch")
        elif note.kind == "old build's wake" and note.value == "version 2":
            met.add("version")
    return met
