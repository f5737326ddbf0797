"""The names by which function digests identify built-in policy classes, whatever their source."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

ClassT = TypeVar("ClassT", bound=type)

STORED_NAMES: dict[Any, str] = {}  # By class or method.
STORED_ATTRIBUTES: dict[type, Mapping[str, str]] = {}


def register_stored_names(
    class_name: str, attributes: Mapping[str, str], methods: Mapping[str, str] | None = None
) -> Callable[[ClassT], ClassT]:
    """Return a class decorator that fixes how a function digest describes the class.

    Stored names and their order are part of the plan format. Only Python names may change.

    Args:
        class_name: The stored name of the class.
        attributes: From stored name to Python name, for each attribute in the digest.
        methods: The same for each method, besides `__call__`, that a user may pass as a value.
    """

    def register_class(cls: ClassT) -> ClassT:
        STORED_NAMES[cls] = class_name
        STORED_ATTRIBUTES[cls] = attributes
        for stored_name, python_name in {"__call__": "__call__", **(methods or {})}.items():
            STORED_NAMES[getattr(cls, python_name)] = f"{class_name}.{stored_name}"
        return cls

    return register_class


def get_stored_attributes(instance: object) -> dict[str, Any] | None:
    """Return the attributes of `instance`, under their stored names if its class has any."""
    attributes = getattr(instance, "__dict__", None)
    for base in type(instance).__mro__:
        if (names := STORED_ATTRIBUTES.get(base)) is not None:
            stored = {key: getattr(instance, name) for key, name in names.items()}
            if base is not type(instance):  # A user's subclass may add attributes.
                inherited = {*names.values(), *base.__annotations__}
                stored |= {k: v for k, v in vars(instance).items() if k not in inherited}
            return stored
    return attributes
