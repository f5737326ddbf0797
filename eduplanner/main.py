"""The `eduplanner` entry point: dispatches a command and maps input errors to exit code 2."""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.metadata import version
from typing import Annotated, NoReturn

import typer

from eduplanner.output import configure_streams, print_diagnostic, print_result

# The command NAME is the function `run_NAME` in the module `eduplanner.commands.NAME`.
COMMANDS = (
    *("demo", "simulate", "train"),
    *("prepare", "inspect", "evaluate", "fit", "report", "assign"),
    *("serve", "status", "pause", "resume", "export", "erase", "review"),
)
STUDIES = ("paper", "selection", "power")  # `study paper` is `run_study_paper`.

# The extra that installs each optional library.
EXTRA_BY_MODULE = {
    **dict.fromkeys(
        (
            "fastapi",
            "starlette",
            "uvicorn",
            "sqlalchemy",
            "psycopg",
            "prometheus_client",
            "orjson",
            "pyarrow",
        ),
        "serve",
    ),
    **dict.fromkeys(("dask", "distributed"), "cluster"),
}


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command. Exits with 0 on success, 2 on invalid input and 130 on Ctrl-C.

    Args:
        arguments: The command-line arguments. Defaults to `sys.argv[1:]`.
    """
    configure_streams()
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    try:
        build_app(arguments)(arguments, prog_name="eduplanner")
    except KeyboardInterrupt:
        sys.exit(130)
    except OSError as error:
        exit_with_error(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except ValueError as error:
        exit_with_error(str(error))
    except ModuleNotFoundError as error:
        if error.name not in EXTRA_BY_MODULE:
            raise
        exit_with_error(
            f"This command requires {error.name}, which is not installed. "
            "In EduPlanner's directory, run: "
            f'pip install ".[{EXTRA_BY_MODULE[error.name]}]"'
        )


def build_app(arguments: list[str]) -> typer.Typer:
    """Build the Typer application.

    Args:
        arguments: The command-line arguments, without the program name.

    Returns:
        An application with only the command named in `arguments`, or all if none is named.
    """
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(declare_global_options)
    commands = [name for name in COMMANDS if arguments[:1] == [name]]
    studies = [name for name in STUDIES if arguments[:2] == ["study", name]]
    if not commands and not studies:
        commands, studies = list(COMMANDS), list(STUDIES)

    for name in commands:
        app.command(name)(load_command(name))
    study_app = typer.Typer(no_args_is_help=True, help="Run an experiment in the simulated tutor.")
    for name in studies:
        study_app.command(name)(load_command(f"study_{name}"))
    app.add_typer(study_app, name="study")
    return app


def load_command(name: str) -> Callable[..., None]:
    """Import the command module `name` and return its `run_*` function."""
    return getattr(import_module(f"eduplanner.commands.{name}"), f"run_{name}")


def print_version(is_requested: bool) -> None:
    """Print the version and exit if `is_requested`."""
    if is_requested:
        print_result(f"eduplanner {version('eduplanner')}")
        raise typer.Exit


def declare_global_options(
    _version: Annotated[
        bool, typer.Option("--version", callback=print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Choose, from past logs, which approved teaching policy suits each new student."""


def exit_with_error(message: str) -> NoReturn:
    """Print `message` to stderr and exit with code 2."""
    print_diagnostic(f"Error: {message}")
    sys.exit(2)
