"""Durable agents of Pydantic AI: `Agent(..., capabilities=[TorporDurability()])`.

The agent's loop runs in the workflow's body, and a replay runs it again. The library hands each
piece of work that has an effect to a backend, and this one makes a step of it.

| module | job |
| --- | --- |
| `capability` | What a user adds to an agent. It keeps the agent's loop the same on every replay. |
| `operations` | A model request or a tool call as a step: its name, identity, retries and limits. |
| `calls` | Making such a step, once, whether `operations` or `skipping` asks first. |
| `records` | The messages that a request's step keeps, besides the response. |
| `skipping` | Replaying finished rounds from those messages, without the library's loop. |
| `waiting` | A wait for approval, as a promise. |
| `body` | The few settings of the library that differ between a body and a step. |
"""

from torpor_pydantic_ai.body import workflow_context
from torpor_pydantic_ai.capability import TorporDurability

__all__ = ["TorporDurability", "workflow_context"]
