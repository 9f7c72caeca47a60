"""What every command shares: registration, progress, results and the exit status.

Results go to standard output and everything else to standard error. Command modules import
NumPy and the library inside their functions, so that `--help` answers at once.
"""

import dataclasses
import functools
import inspect
import io
import json
import math
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Annotated, Any

import typer

from modalcore import __version__
from modalcore._core.threads import Progress
from modalcore.cli.messages import describe_error, replace_arguments
from modalcore.report.text import format_value

HELP_PANELS = ("Reconstruction", "Condition", "Risk", "Tools")
_MESSAGE_PREFIXES = ("modalcore: error: ", "modalcore: warning: ")
Command = Callable[..., None]
ForceOption = Annotated[bool, typer.Option("--force", help="Replace an output of another kind.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]

app = typer.Typer(add_completion=False, context_settings={"help_option_names": ["--help", "-h"]})
demos = typer.Typer()
_active_flags: dict[str, str] = {}
app.add_typer(demos, name="demo", rich_help_panel="Tools")


def register_command(
    name: str, *, example: str, job: str | None = None, compiles: bool = True
) -> Callable[[Command], Command]:
    """Register a function as `modalcore NAME`, listed under `job`. A demo's name is "demo NAME".

    A dataclass parameter is a group of options: Typer sees its fields, and the function gets it filled.
    A command that `compiles` no kernel starts without Numba.
    """

    def register(function: Command) -> Command:
        options = [
            inspect.Parameter("typer_context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context)
        ]
        option_groups: dict[str, Any] = {}
        for parameter in inspect.signature(function).parameters.values():
            if dataclasses.is_dataclass(parameter.annotation):
                option_groups[parameter.name] = parameter.annotation
                options += inspect.signature(option_groups[parameter.name]).parameters.values()
            else:
                options.append(parameter)

        def invoke(typer_context: typer.Context, **values: Any) -> None:
            _active_flags.update(_list_flags(typer_context))
            for key, group_type in option_groups.items():
                names = [field.name for field in dataclasses.fields(group_type)]
                values[key] = group_type(**{name: values.pop(name) for name in names})
            with _announce_compilation() if compiles else nullcontext():
                function(**values)

        keywords = [option.replace(kind=option.KEYWORD_ONLY) for option in options]
        vars(invoke)["__signature__"] = inspect.Signature(keywords)
        invoke.__annotations__ = {option.name: option.annotation for option in options}
        group = demos if name.startswith("demo ") else app
        group.command(
            name.split()[-1], help=inspect.getdoc(function), epilog=f"Example: {example}", rich_help_panel=job
        )(invoke)
        return function

    return register


def _list_flags(context: typer.Context) -> dict[str, str]:
    """Map each option's parameter name, and its flag spelled as a Python name, to the flag."""
    flags = {
        str(parameter.name): parameter.opts[0]
        for parameter in context.command.params
        if parameter.opts[0].startswith("--")
    }
    return {flag[2:].replace("-", "_"): flag for flag in flags.values()} | flags


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(f"modalcore {__version__}")
        raise typer.Exit


@app.callback(invoke_without_command=True, epilog="Example: modalcore demo plate --out results")
def _handle_root_options(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Structural health monitoring: full fields from few sensors, change detection, sensor layouts."""
    _show_help_without_command(context)


@demos.callback(invoke_without_command=True, epilog="Example: modalcore demo plate --out results")
def _show_help_without_command(context: typer.Context) -> None:
    """Run a whole job on simulated data."""
    if context.invoked_subcommand is None:
        typer.echo(context.get_help())
        raise typer.Exit(2)


def run_command_line(arguments: Sequence[str] | None) -> int:
    """Run a command line. Any failure becomes one line, unless MODALCORE_TRACEBACK is set."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # for a terminal that lacks a character
    app.registered_commands.sort(key=lambda entry: HELP_PANELS.index(str(entry.rich_help_panel)))
    _active_flags.clear()
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print_notice(f"modalcore: warning: {message}")
        try:
            return typer.main.get_command(app).main(arguments, "modalcore", standalone_mode=False) or 0
        except Exception as error:
            if os.environ.get("MODALCORE_TRACEBACK"):
                raise
            print_notice(f"modalcore: error: {describe_error(error)}")
            return getattr(error, "exit_code", 1)


def print_notice(message: str) -> None:
    """Print one line on standard error, with argument names replaced by the command's flags."""
    prefix = next((prefix for prefix in _MESSAGE_PREFIXES if message.startswith(prefix)), "")
    text = replace_arguments(" ".join(message.removeprefix(prefix).split()), _active_flags)
    print(prefix + text, file=sys.stderr, flush=True)


@contextmanager
def _announce_compilation() -> Iterator[None]:
    """Print a notice when Numba first compiles a kernel, which it does not do on a warm cache."""
    from numba.core import event

    print_once = functools.cache(print_notice)

    class CompileListener(event.Listener):
        def on_start(self, compilation: Any) -> None:
            print_once("Compiling kernels for this machine. They are cached for later runs.")

        on_end = on_start

    with event.install_listener("numba:compile", CompileListener()):
        yield


@contextmanager
def show_progress(description: str) -> Iterator[Progress]:
    """Yield `advance(done, total)`: a bar on a terminal, and a line at each quarter in a log."""
    if sys.stderr.isatty():
        import rich.console
        import rich.markup
        import rich.progress

        columns = (*rich.progress.Progress.get_default_columns()[:-1], rich.progress.TimeElapsedColumn())
        console = rich.console.Console(stderr=True)
        with rich.progress.Progress(*columns, console=console, redirect_stdout=False) as bar:
            task = bar.add_task(rich.markup.escape(description), total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total)
            bar.update(task, completed=1, total=1)
        return

    print_notice(description)
    quarters_shown = 0

    def log_progress(done: int, total: int) -> None:
        nonlocal quarters_shown
        if done < total and 4 * done // total > quarters_shown:
            quarters_shown = 4 * done // total
            print_notice(f"{description}: {done / total:.0%}")

    yield log_progress


def print_result(as_json: bool, result: Mapping[str, Any], *lines: str) -> None:
    """Print a command's result: `result` as strict JSON, or else `lines` as text."""
    print(json.dumps(to_json_value(result), indent=2) if as_json else "\n".join(lines))


def to_json_value(value: Any) -> Any:
    """Convert `value` to JSON's own types. NaN and infinity, which JSON lacks, become None."""
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "tolist"):
        value = (value.astype(str) if value.dtype.kind == "M" else value).tolist()
    if isinstance(value, Mapping):
        return {str(key): to_json_value(entry) for key, entry in value.items()}
    if isinstance(value, (list, tuple)):
        return [to_json_value(entry) for entry in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, (int, str)) else str(value)


def format_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Format rows as aligned plain text: the first column to the left, the others to the right."""
    lines = [[format_value(cell) for cell in row] for row in (header, *rows)]
    name_width, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join(
        "  ".join([name.ljust(name_width), *map(str.rjust, cells, widths)]) for name, *cells in lines
    )
