"""`modalcore bench` and `modalcore compile`: the kernels on this machine."""

from typing import Annotated

import typer

from modalcore.cli.framework import JsonOption, format_table, print_result, register_command, show_progress


@register_command("bench", job="Tools", example="modalcore bench --only welch")
def bench(
    only: Annotated[str, typer.Option(help="Run only the jobs whose names contain this.")] = "",
    seconds: Annotated[float, typer.Option(help="How long to repeat each job, up to 60.")] = 0.3,
    as_json: JsonOption = False,
) -> None:
    """Time the kernels on this machine, through their public calls."""
    from modalcore.workflows.kernels import run_benchmarks

    result = run_benchmarks(only=only, seconds=seconds, stages=show_progress)
    rows = [(f"{timing.job}: {timing.case}", _format_duration(timing.seconds)) for timing in result.jobs]
    print_result(
        as_json,
        vars(result),
        f"Median times on {result.threads} threads, on simulated data:",
        format_table(["job", "time"], rows),
    )


def _format_duration(seconds: float) -> str:
    return f"{seconds * 1e6:.3g} us" if seconds < 0.9995e-3 else f"{seconds * 1e3:,.2f} ms"


@register_command("compile", job="Tools", example="modalcore compile")
def compile_all(as_json: JsonOption = False) -> None:
    """Compile the kernels now, so that no later run waits for them."""
    from modalcore.workflows.kernels import compile_kernels

    result = compile_kernels(stages=show_progress)
    summary = "The kernels are already compiled."
    if result.n_compiled:
        summary = f"Compiled {result.n_compiled} kernels in {result.seconds:.0f} s, into {result.cache}."
    print_result(as_json, vars(result), summary)
