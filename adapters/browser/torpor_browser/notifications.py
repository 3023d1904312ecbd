"""The browser's Notification API, for steps."""

from torpor import current_step


async def notify(title: str, body: str = "") -> bool:
    """Show a system notification.

    An attempt that is repeated after a crash replaces its notification, and adds none.

    Args:
        title: Its first line.
        body: The text under that.

    Returns:
        False if the user has not allowed notifications, or the browser has none.

    Raises:
        TorporError: It was called outside a step.
    """
    import js
    from pyodide.ffi import JsException

    if not hasattr(js, "Notification") or js.Notification.permission != "granted":
        return False
    try:
        js.Notification.new(title, body=body, tag=current_step().key)
    except JsException:  # Chrome on Android keeps them for service workers.
        return False
    return True
