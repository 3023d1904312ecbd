"""Which of `ctx.options` each call takes."""

from collections.abc import Iterable

from torpor.workflow.steps import Options, StepOptions

_FOR_STEPS = frozenset(StepOptions.__annotations__)
_FOR_ARGUMENTS = frozenset({"match_args", "revision"})
_FOR_RUNS = frozenset(Options.__annotations__) - _FOR_STEPS | _FOR_ARGUMENTS

_TAKEN_BY = {
    "ctx.run": _FOR_STEPS,
    "ctx.call": _FOR_RUNS,
    "ctx.spawn": _FOR_RUNS,
    "ctx.send_signal": _FOR_ARGUMENTS,
    "ctx.publish": _FOR_ARGUMENTS,
}


def refuse_ignored(method: str, options: Iterable[str]) -> None:
    """Check options that were given for one call of this method alone.

    Raises:
        TypeError: The method would ignore one of them.
    """
    for option in options:
        if option in _TAKEN_BY.get(method, ()):
            continue
        takers = ", ".join(f"{name}()" for name, taken in _TAKEN_BY.items() if option in taken)
        right = f"{method}(...)"
        if option == "timeout":
            right = f"async with asyncio.timeout(seconds): await {right}"
        raise TypeError(
            f"{method}() would ignore the option {option}=, which is for {takers}.\n"
            f"    wrong: {method.replace('.', f'.options({option}=...).')}(...)\n"
            f"    right: {right}"
        )
