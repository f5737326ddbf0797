"""The LOGS argument and the options that commands pass to `read_logs`."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from eduplanner.options import load_policies, parse_pairs

if TYPE_CHECKING:
    from planner_plugin.data.dataset import Logs
    from policies import Policy

ColumnOption = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="NAME=HEADER",
        help='Read a column under another name, as in student="Anon Student Id"; repeat for more.',
    ),
]


@dataclass(frozen=True)
class LogFiles:
    """The log files given on the command line.

    Attributes:
        paths: The values of LOGS.
        options: Keyword arguments for `read_logs`.
    """

    paths: list[Path]
    options: dict[str, Any]

    @property
    def input_paths(self) -> list[Path]:
        """The log files and the scores file, which no output may overwrite."""
        return [*self.paths, *filter(None, [self.options["scores"]])]

    def load_policies(self, pairs: Iterable[str] | None) -> dict[str, "Policy"]:
        """Load each `--policy`, reading its training logs with `self.options`.

        Args:
            pairs: The NAME=SPEC values of `--policy`.

        Returns:
            The policies by name.
        """
        return load_policies(pairs, lambda path: replace(self, paths=[path]).read().fingerprints)

    def build_read_options(self, policies: Mapping[str, "Policy"]) -> dict[str, Any]:
        """Build the keyword arguments for `read_logs`.

        Args:
            policies: The policies to evaluate, by name.

        Returns:
            `self.options` plus `policy_columns`, the prefix of each `Columns` policy.
        """
        from policies import Columns

        prefixes = [policy.prefix for policy in policies.values() if isinstance(policy, Columns)]
        return self.options | {"policy_columns": prefixes}

    def read(self, policies: Mapping[str, "Policy"] | None = None, **options: Any) -> "Logs":
        """Read the log files.

        Args:
            policies: The policies to evaluate, whose probability columns are also read.
            **options: Keyword arguments for `read_logs` that override `self.options`.

        Returns:
            The episodes of all files.
        """
        from planner_plugin.logs import read_logs

        return read_logs(self.paths, **self.build_read_options(policies or {}) | options)


def parse_read_options(
    *,
    column: ColumnOption = None,
    features: Annotated[
        str | None,
        typer.Option(
            metavar="A,B,...", help="The features, in order. By default, every spare column."
        ),
    ] = None,
    ignore: Annotated[
        str | None, typer.Option(metavar="A,B,...", help="Columns to leave out.")
    ] = None,
    actions: Annotated[
        str | None,
        typer.Option(metavar="A,B,...", help="The actions, in the order of a policy's outputs."),
    ] = None,
    scores: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A table of student, pretest and posttest to join."),
    ] = None,
    max_score: Annotated[float, typer.Option(help="The tests' highest possible score.")] = 1.0,
    rewards: Annotated[
        Literal["sum", "last"] | None,
        typer.Option(help="Add up a student's rewards, or count only the last one."),
    ] = None,
    dropout_outcome: Annotated[
        float | None,
        typer.Option(metavar="VALUE", help="Score students who left with this value."),
    ] = None,
) -> dict[str, Any]:
    """Convert the options that `add_log_options` adds to keyword arguments for `read_logs`."""
    return {
        "columns": parse_pairs("--column", column, "NAME=HEADER"),
        "features": features,
        "ignore": ignore,
        "actions": actions,
        "scores": scores,
        "max_score": max_score,
        "rewards": rewards,
        "dropout_outcome": dropout_outcome,
    }


def add_log_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `logs` parameter with the LOGS argument and the read options.

    Args:
        command: A function with a parameter `logs: LogFiles`. With `logs: LogFiles | None = None`,
            LOGS is optional.

    Returns:
        A wrapper whose signature includes the parameters of `parse_read_options`.
    """
    option_parameters = inspect.signature(parse_read_options).parameters
    command_parameters = dict(inspect.signature(command).parameters)
    argument = typer.Argument(
        metavar="LOGS",
        help="CSV, TSV, Parquet, JSON, xlsx, SPSS or Stata; one file for each semester.",
    )
    command_parameters["logs"] = command_parameters["logs"].replace(
        annotation=Annotated[list[Path] | None, argument]
    )

    @functools.wraps(command)
    def run_command(*, logs: list[Path] | None, **arguments: Any) -> None:
        options = parse_read_options(**{name: arguments.pop(name) for name in option_parameters})
        command(logs=LogFiles(logs, options) if logs else None, **arguments)

    parameters = [*command_parameters.values(), *option_parameters.values()]
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command
