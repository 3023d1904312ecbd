"""Telling calls apart, under format 2. `torpor.replay.format_1` has the rules of older runs.

A replay must never hand one call another's result, and must not stall over a change that means
nothing. So a call is described in two parts, which are held to different standards.

- Its **arguments** must match. They match as they were spelled, or as they bind to the signature.
  The immutable variables that a function made in the workflow's body closes over count as well.
- Its **hints** may differ: a lambda's code, a method's object, an argument that cannot be stored.
  They stall a run only where they show that calls have changed places.

| module | job |
| --- | --- |
| `text` | The description as the journal holds it. |
| `describing` | Putting one call's description together. |
| `layouts` | The same, more quickly, for a call that is made again and again. |
| `spelling` | One form for all the ways to write the same arguments. |
| `snapshots` | An argument's canonical text, and the copy that its step gets. |
| `long_lists` | The same for a list that grows, without reading its old items again. |
| `functions` | What a step's function closes over, and its code. |
| `objects` | The traits of an object that cannot be stored. |
| `edits` | What the body, and not a step, changes in such an object between calls. |

What these modules hash is stored in journals. A change to how arguments are hashed stalls runs.
"""
