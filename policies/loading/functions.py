"""Importing a user's policy function from a file or a module."""

import importlib
import sys
from pathlib import Path
from types import ModuleType

from policies.interface import Policy


def load_function(source: str, name: str) -> Policy:
    """Import a user's policy function, which executes its module.

    Args:
        source: The path of a .py file, or a module name.
        name: The name of a callable in `source`.

    Returns:
        The callable.
    """
    is_file = source.endswith(".py")
    directory = str(Path(source).resolve().parent if is_file else Path.cwd())
    if directory not in sys.path:
        sys.path.append(directory)  # As for a script: the modules beside it can be imported.
    try:
        module = _execute_file(Path(source)) if is_file else importlib.import_module(source)
    except Exception as error:  # The user's code may raise anything.
        raise ValueError(f"{source} cannot be imported: {type(error).__name__}: {error}") from error
    function = getattr(module, name, None)
    if not callable(function):
        raise ValueError(
            f"{source} has no function {name!r}. Name one that takes (rows, features) "
            "observations and returns (rows, actions) probabilities."
        )
    return function


def _execute_file(path: Path) -> ModuleType:
    """Execute `path` as a module kept out of `sys.modules`, so its functions pickle by value."""
    module = ModuleType(f"_policy_{path.stem}")
    module.__file__ = str(path.resolve())
    sys.modules[module.__name__] = module
    try:
        exec(compile(path.read_bytes(), module.__file__, "exec"), vars(module))
    finally:
        del sys.modules[module.__name__]
    return module
