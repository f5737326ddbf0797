"""The options that several commands share. Typer takes the defaults from each command."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from policies import Policy
    from policies.loading.specs import FingerprintReader

PlanArgument = Annotated[
    Path, typer.Argument(metavar="PLAN", help="A plan written by `eduplanner fit`.")
]
PolicyOption = Annotated[
    list[str] | None,
    typer.Option(
        "--policy",
        metavar="NAME=SPEC",
        help="A policy; repeat for more. SPEC is always:ACTION, uniform, logged, expert, "
        "FILE.npz, FILE.zip, FILE.onnx, FILE.py:NAME, module:NAME, columns:PREFIX, or FILE.toml: "
        "a card that gives a model's features, actions and the logs that trained it.",
    ),
]
SeedOption = Annotated[
    int,
    typer.Option("--seed", metavar="N", min=0, max=2**32 - 1, help="Seed of the random numbers."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
GammaOption = Annotated[
    float, typer.Option("--gamma", help="Discount of later rewards, above 0 and at most 1.")
]
ClassroomOption = Annotated[
    str,
    typer.Option(
        "--classroom", metavar="NAME|FILE", help="A shipped classroom, or your own TOML file."
    ),
]
DbOption = Annotated[
    str,
    typer.Option(
        "--db",
        metavar="FILE|URL",
        envvar="EDUPLANNER_DB",
        help="A SQLite file, or postgresql://...",
    ),
]
PolicyNameOption = Annotated[
    str | None, typer.Option("--policy", metavar="NAME", help="Only this policy.")
]
StudentOption = Annotated[
    str | None, typer.Option("--student", metavar="ID", help="Only this student.")
]
DropoutDaysOption = Annotated[
    float,
    typer.Option(
        "--dropout-days",
        metavar="DAYS",
        help="Inactivity after which a student counts as a dropout.",
    ),
]
ClusterOption = Annotated[
    str | None,
    typer.Option("--cluster", metavar="ADDRESS", help="Run on this Dask scheduler's workers."),
]
JobsOption = Annotated[
    int, typer.Option("--jobs", help="Workers on this machine; -1 is one for each core.")
]


def parse_pairs(option: str, pairs: Iterable[str] | None, expected_format: str) -> dict[str, str]:
    """Parse a repeated NAME=VALUE option.

    Args:
        option: The option's name, for error messages.
        pairs: The option's values, or None if it was omitted.
        expected_format: The format to show in error messages.

    Returns:
        The values by name, with surrounding whitespace removed.

    Raises:
        ValueError: If a name or value is empty, or a name is duplicated.
    """
    values: dict[str, str] = {}
    for pair in pairs or ():
        name, _, value = (part.strip() for part in pair.partition("="))
        if not name or not value:
            raise ValueError(f"{option} must have the format {expected_format}, got {pair!r}.")
        if name in values:
            raise ValueError(f"{option} names {name!r} twice. Give each name once.")
        values[name] = value
    return values


def load_policies(
    pairs: Iterable[str] | None, fingerprints: "FingerprintReader | None" = None
) -> dict[str, "Policy"]:
    """Load each `--policy`. The spec `expert`, the simulator's behavior policy, is uniform.

    Args:
        pairs: The NAME=SPEC values of `--policy`.
        fingerprints: Reads the episode fingerprints of a log in a policy card's `trained_on`.
            Commands that do no off-policy evaluation omit it.

    Returns:
        The policies by name.
    """
    from policies import Uniform, load_policy

    specs = parse_pairs("--policy", pairs, "NAME=SPEC, such as hints=always:hint")
    read_fingerprints = fingerprints or (lambda _: ())
    return {
        name: Uniform() if spec == "expert" else load_policy(spec, fingerprints=read_fingerprints)
        for name, spec in specs.items()
    }


def list_policy_files(pairs: Iterable[str] | None) -> list[Path]:
    """List the files that `--policy` options may read, which no output may overwrite.

    Args:
        pairs: The NAME=SPEC values of `--policy`.

    Returns:
        The paths that the specs refer to.
    """
    from policies.loading.specs import list_spec_files

    specs = parse_pairs("--policy", pairs, "NAME=SPEC").values()
    return [path for spec in specs for path in list_spec_files(spec)]
