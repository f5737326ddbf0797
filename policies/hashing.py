"""Content digests that identify a user's function when it is supplied again."""

import dis
import hashlib
import inspect
import textwrap
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from logging import Logger
from operator import attrgetter
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from policies.interface import Policy
from policies.stored_names import STORED_NAMES, get_stored_attributes


def get_function_name(function: Policy) -> str:
    """Return the name of a function or a callable object's class, without its module."""
    return getattr(function, "__name__", type(function).__name__)


def compute_function_digest(function: Policy) -> str:
    """Hash a function's source, and the data and same-module helpers that it references.

    A built-in policy contributes its stored name and attributes, and none of its source. Other
    modules, and files that the function opens when called, are not covered.

    Args:
        function: A function or callable object.

    Returns:
        The hexadecimal SHA-256 digest.
    """
    return _compute_digest(function, lambda stored_name: stored_name)


def matches_digest(function: Policy, digest: str) -> bool:
    """Return whether `digest` is the current or the version 1 digest of `function`."""
    if compute_function_digest(function) == digest:
        return True
    from policies import digest_v1_sources

    return _compute_digest(function, lambda name: attrgetter(name)(digest_v1_sources)) == digest


def _compute_digest(function: Policy, resolve_name: Callable[[str], Any]) -> str:
    """Hash `function`, with `resolve_name(stored_name)` replacing each built-in class or method."""
    return hashlib.sha256(
        "\0".join(_serialize_value(function, {}, resolve_name)).encode()
    ).hexdigest()


def _serialize_value(
    value: Any, visited: dict[int, Any], resolve_name: Callable[[str], Any]
) -> Iterator[str]:
    """Yield strings that depend only on the content of `value`, not on the process."""
    if isinstance(value, type | FunctionType) and value in STORED_NAMES:
        value = resolve_name(STORED_NAMES[value])
    if isinstance(value, str | bytes | int | float | np.generic | None):
        yield repr(value)
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
    elif isinstance(value, set | frozenset):
        yield from sorted("\0".join(_serialize_value(item, {}, resolve_name)) for item in value)
    elif isinstance(value, tuple | list | dict):
        if isinstance(value, tuple) or _mark_visited(value, visited):
            for item in value.items() if isinstance(value, dict) else value:
                yield from _serialize_value(item, visited, resolve_name)
    elif _mark_visited(value, visited):
        yield from _serialize_value(_get_components(value), visited, resolve_name)


def _mark_visited(value: Any, visited: dict[int, Any]) -> bool:
    """Add `value` to `visited`, and return whether it was new."""
    is_new = id(value) not in visited
    visited[id(value)] = value  # Holding a reference prevents reuse of the id.
    return is_new


def _get_components(value: Any) -> tuple:
    """Return the values that determine the behavior of a non-primitive object."""
    match value:
        case FunctionType():
            closure = inspect.getclosurevars(value).nonlocals
            defaults = value.__defaults__, value.__kwdefaults__
            return _get_source(value), defaults, closure, _get_referenced_globals(value)
        case CodeType():
            return value.co_code, value.co_consts, value.co_names
        case MethodType():
            return value.__func__, value.__self__
        case partial():
            return value.func, value.args, value.keywords
        case Logger():  # It references every other logger of the process.
            return ()
        case ModuleType():
            return (value.__name__,)
        case type():
            return (value.__name__, *filter(inspect.isfunction, _list_class_attributes(value)))
        case np.ndarray():
            return (value.tolist(),)
        case _ if hasattr(value, "detach") and hasattr(value, "numpy"):  # A torch tensor.
            return (value.numpy(force=True),)
        case _ if hasattr(value, "__array__"):
            return (np.asarray(value),)
    return type(value), get_stored_attributes(value)


def _list_class_attributes(cls: type) -> list[Any]:
    """List a callable class's attributes, except special methods, which Python may generate."""
    if "__call__" not in vars(cls):
        return []
    return [item for name, item in vars(cls).items() if name == "__call__" or name[:2] != "__"]


def _get_source(function: FunctionType) -> str | CodeType:
    """Return the source, or bytecode for a lambda (which shares its line) or interactive code."""
    if function.__name__ != "<lambda>":
        with suppress(OSError):
            return textwrap.dedent(inspect.getsource(function.__code__))
    return function.__code__


def _get_referenced_globals(function: FunctionType) -> dict[str, Any]:
    scope = function.__globals__
    referenced = {
        name: scope[name] for name in sorted(_find_global_names(function.__code__) & scope.keys())
    }
    return {
        name: value
        for name, value in referenced.items()
        if getattr(value, "__globals__", scope) is scope
    }


def _find_global_names(code: CodeType) -> set[str]:
    inner = (
        _find_global_names(constant)
        for constant in code.co_consts
        if isinstance(constant, CodeType)
    )
    loads = (
        instruction
        for instruction in dis.get_instructions(code)
        if instruction.opname == "LOAD_GLOBAL"
    )
    return {instruction.argval for instruction in loads}.union(*inner)
