"""Makes `except client.exceptions.NoSuchKey` catch a rebuilt error.

botocore makes those classes at run time: once for each session and service, and only when
`client.exceptions` is first read. In a fresh process that is in the `except` clause itself, after
the error was rebuilt. An `except` looks only at an exception's real bases. So the rebuilt error has
a stand-in class, whose bases are the classes of every session, and are brought up to date each
time that botocore makes more.
"""

import importlib
import sys
import threading
from typing import Any

_FACTORY = "botocore.errorfactory"
_SERVICE = "__aws_service__"

_lock = threading.RLock()
_stand_ins: dict[tuple[str, str], type] = {}


def service_of(cls: type) -> str | None:
    """For a class that botocore made, the name of its service's list of classes, or ""."""
    if cls.__module__ != _FACTORY:
        return None
    if hasattr(cls, _SERVICE):
        return str(getattr(cls, _SERVICE))
    owners = (found for found in _class_lists() if vars(found).get(cls.__name__) is cls)
    return next((owner.__name__ for owner in owners), "")


def stand_in(service: str, name: str) -> type:
    """Raises ImportError if botocore is not installed."""
    factory: Any = importlib.import_module(_FACTORY)
    with _lock:
        if not _stand_ins:
            factory.BaseClientExceptions.__init_subclass__ = classmethod(_update_bases)
        if (service, name) not in _stand_ins:
            namespace = {"__module__": _FACTORY, _SERVICE: service}
            _stand_ins[service, name] = type(name, _bases(service, name), namespace)
        return _stand_ins[service, name]


def _class_lists() -> list[type]:
    """One for each session and service. Those of a session that is gone are not among them."""
    return list(sys.modules[_FACTORY].BaseClientExceptions.__subclasses__())


def _bases(service: str, name: str) -> tuple[type, ...]:
    owners = [found for found in _class_lists() if service in (found.__name__, "")]
    classes = [vars(owner)[name] for owner in owners if name in vars(owner)]
    return (*classes, sys.modules[_FACTORY].ClientError)


def _update_bases(new_list: type) -> None:
    with _lock:
        for (service, name), cls in _stand_ins.items():
            if name in vars(new_list):
                cls.__bases__ = _bases(service, name)
