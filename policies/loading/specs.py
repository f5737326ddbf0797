"""Parsing the SPEC of `--policy NAME=SPEC`."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

from numpy.typing import ArrayLike

from policies.fixed import Always, Columns, Logged, Uniform
from policies.interface import Policy, declare
from policies.loading.functions import load_function
from policies.loading.sb3 import load_sb3
from policies.network import Network
from policies.onnx_model import Onnx

FingerprintReader: TypeAlias = Callable[[Path], ArrayLike]

SPEC_FORMATS = (
    "always:ACTION, uniform, logged, expert, columns:PREFIX, FILE.npz, FILE.zip, FILE.onnx, "
    "FILE.py:NAME, module:NAME, or a policy card FILE.toml"
)


def load_policy(spec: str | Path, *, fingerprints: FingerprintReader | None = None) -> Policy:
    """Load the policy that a SPEC names. Only `FILE.py:NAME` and `module:NAME` execute code.

    Args:
        spec: One of `SPEC_FORMATS`, except `expert`, which belongs to the simulator.
        fingerprints: Reads the logs in a card's `trained_on`, such as
            `lambda path: read_logs(path).fingerprints`.

    Returns:
        The policy.

    Examples:
        >>> load_policy("always:hint")
        Always(action='hint', actions=())
    """
    if _is_card(str(spec)):
        return _load_card(Path(spec), fingerprints)
    return _load_spec(str(spec), Path())


def list_spec_files(spec: str, directory: Path = Path()) -> list[Path]:
    """List the files that a SPEC may read, so that no output overwrites one.

    Args:
        spec: One of `SPEC_FORMATS`.
        directory: The base of relative paths.

    Returns:
        The paths, including those that a policy card references.
    """
    path = directory / (spec.rpartition(":")[0] if ".py:" in spec else spec)
    if not _is_card(spec):
        return [path]
    from policies.loading.card import Card

    card = Card.load(path)
    referenced_paths = [path.parent / name for name in [card.normalize, *card.trained_on] if name]
    return [path, *referenced_paths, *list_spec_files(card.policy, path.parent)]


def _is_card(spec: str) -> bool:
    return spec.lower().endswith(".toml") and not spec.startswith(("always:", "columns:"))


def _load_spec(spec: str, directory: Path) -> Policy:
    source, _, name = spec.rpartition(":")
    match spec.split(":", maxsplit=1):
        case ["uniform"]:
            return Uniform()
        case ["logged"]:
            return Logged()
        case ["always", action] if action:
            return Always(action)
        case ["columns", prefix] if prefix:
            return Columns(prefix)
    match Path(spec).suffix.lower():
        case ".npz":
            return Network.load(directory / spec)
        case ".zip":
            return load_sb3(directory / spec)
        case ".onnx":
            return Onnx.load(directory / spec)
    if source and name:
        return load_function(str(directory / source) if source.endswith(".py") else source, name)
    raise ValueError(f"{spec!r} is not a policy. Give {SPEC_FORMATS}.")


def _load_card(path: Path, fingerprints: FingerprintReader | None) -> Policy:
    from policies.loading.card import Card  # pydantic is slow to import, and only cards need it.

    card, directory = Card.load(path), path.parent
    policy: Policy
    if card.normalize:
        policy = load_sb3(directory / card.policy, directory / card.normalize)
    elif card.normalize is False and card.policy.lower().endswith(".zip"):
        policy = load_sb3(directory / card.policy, normalize=False)
    elif card.q_values:
        policy = Onnx.load(directory / card.policy, q_values=True)
    else:
        policy = _load_spec(card.policy, directory)
    for log_path in card.trained_on:
        if fingerprints is None:
            raise ValueError(
                f"{path} names the logs that trained its policy. To read them, pass "
                "fingerprints=lambda path: read_logs(path).fingerprints."
            )
        policy = declare(policy, trained_on=fingerprints(directory / log_path))
    return declare(policy, features=card.features, actions=card.actions)
