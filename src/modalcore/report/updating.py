"""The tables, plots and report of a model update. NumPy and matplotlib load on first use."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from modalcore.report.page import Report
    from modalcore.structures import ModelUpdate

_MAX_PLOTTED_PARAMETERS = 60
_MAX_LISTED_CAVEATS = 25
# A factor further than this from 1, in prior standard deviations, suggests an error of another kind.
_MAX_PRIOR_DEVIATION = 3

Table = tuple[list[str], list[list[Any]]]


def _replace_zone_names(text: str, zone_names: Sequence[str] | None) -> str:
    if zone_names is None:
        return text
    return re.sub(r"(?:^|(?<=of )|(?<=, ))zone (\d+)(?=$|,)", lambda match: zone_names[int(match[1])], text)


def build_parameter_columns(
    update: ModelUpdate, zone_names: Sequence[str] | None = None
) -> dict[str, list[Any]]:
    """Return the columns of parameters.csv."""
    return {
        "parameter": [_replace_zone_names(name, zone_names) for name in update.names],
        "factor": update.factors.tolist(),
        "factor_std": update.factor_std.tolist(),
        "prior_std": update.prior_std.tolist(),
        "determined": [name not in update.undetermined for name in update.names],
        "note": [_replace_zone_names(update.undetermined.get(name, ""), zone_names) for name in update.names],
    }


def build_mode_columns(update: ModelUpdate) -> dict[str, list[Any]]:
    """Return the columns of comparison.csv."""
    comparison = update.comparison
    return {
        "mode": (comparison.modes + 1).tolist(),
        "identifications": comparison.counts.tolist(),
        "measured_frequency": comparison.measured_frequencies.tolist(),
        "initial_frequency": comparison.initial_frequencies.tolist(),
        "updated_frequency": comparison.updated_frequencies.tolist(),
        "initial_mac": comparison.initial_mac.tolist(),
        "updated_mac": comparison.updated_mac.tolist(),
        "fitted": comparison.is_fitted.tolist(),
    }


def tabulate_parameters(update: ModelUpdate, zone_names: Sequence[str] | None = None) -> Table:
    """Return the header and rows of the parameters, for display."""
    columns = build_parameter_columns(update, zone_names)
    rows = zip(*(columns[key] for key in ("parameter", "factor", "factor_std", "determined")), strict=True)
    return ["Parameter", "Factor", "S.d.", "Determined"], [
        [name, f"{factor:.3f}", f"{std:.3f}", is_determined] for name, factor, std, is_determined in rows
    ]


def tabulate_modes(update: ModelUpdate) -> Table:
    """Return the header and rows of the modes before and after, for display."""
    comparison = update.comparison

    def format_values(values: Iterable[float], specification: str) -> list[str]:
        return ["-" if math.isnan(value) else format(value, specification) for value in values]

    columns: dict[str, list[Any]] = {
        "Mode": (comparison.modes + 1).tolist(),
        "Measured (Hz)": comparison.measured_frequencies.tolist(),
        "Error before": format_values(comparison.initial_errors, "+.2%"),
        "Error after": format_values(comparison.updated_errors, "+.2%"),
        "MAC before": format_values(comparison.initial_mac, ".4f"),
        "MAC after": format_values(comparison.updated_mac, ".4f"),
        "Fitted": comparison.is_fitted.tolist(),
    }
    return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]


def _find_largest_error(update: ModelUpdate, errors: Any) -> float:
    return max(
        (abs(error) for error in errors[update.comparison.is_fitted] if not math.isnan(error)),
        default=math.nan,
    )


def describe_update(update: ModelUpdate) -> str:
    """Return the report's answer."""
    comparison = update.comparison
    verdict = "The fit is poor: no factors explain the measured modes. " if update.is_poor_fit else ""
    return verdict + (
        f"The largest frequency error of the {comparison.is_fitted.sum()} fitted modes went from "
        f"{_find_largest_error(update, comparison.initial_errors):.2%} to "
        f"{_find_largest_error(update, comparison.updated_errors):.2%}. The data determine "
        f"{len(update.names) - len(update.undetermined)} of the {len(update.names)} parameters."
    )


def list_caveats(
    update: ModelUpdate, sensor_names: Sequence[str] | None, zone_names: Sequence[str] | None
) -> list[str]:
    """Return a sentence for each thing that was left out, looks wrong or could not be determined."""
    comparison = update.comparison
    caveats = [] if update.converged else [f"The fit did not converge in {update.n_iterations} steps."]
    for index, fault in update.faulty_sensors.items():
        caveats.append(
            f"Sensor {sensor_names[index] if sensor_names else index} looks {fault}, and was left out."
        )
    caveats += [
        f"Mode {mode + 1} of the model is not among the measured modes." for mode in update.missing_modes
    ]
    caveats += [
        f"The measured mode at {frequency:.4g} Hz fits far worse than the others, so it has little weight."
        for frequency in comparison.measured_frequencies[~comparison.is_fitted]
    ]
    columns = build_parameter_columns(update, zone_names)
    notes = []
    for name, factor, prior_std, note in zip(
        *(columns[key] for key in ("parameter", "factor", "prior_std", "note")), strict=True
    ):
        if abs(math.log(factor)) > _MAX_PRIOR_DEVIATION * prior_std:
            notes.append(f"The factor on {name}, {factor:.3g}, is far outside its prior: check the model.")
        if note:
            notes.append(f"Not determined: {name}, since {note}.")
    if len(notes) > _MAX_LISTED_CAVEATS:
        notes[_MAX_LISTED_CAVEATS:] = [
            f"There are {len(notes) - _MAX_LISTED_CAVEATS:,} more such parameters."
        ]
    return caveats + notes


def plot_update_factors(
    update: ModelUpdate, *, zone_names: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Plot each factor with two standard deviations, over the same interval of its prior.

    Of more than 60 parameters, the 60 that moved most against their uncertainty are shown.

    Parameters
    ----------
    update : ModelUpdate
        The result of ``update_structure``.
    zone_names : sequence of str, optional
        The label of each zone.
    ax : matplotlib.axes.Axes, optional
        The axis to draw on. By default that of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axis.
    """
    import numpy as np
    from matplotlib.ticker import MaxNLocator

    from modalcore.report.plotting import axis

    ax = axis(ax)
    columns = build_parameter_columns(update, zone_names)
    log_std = update.factor_std / update.factors
    shown = np.sort(np.argsort(-abs(np.log(update.factors)) / log_std)[:_MAX_PLOTTED_PARAMETERS])
    rows = np.arange(len(shown))
    factors = update.factors[shown]
    lower, upper = factors * np.exp(np.outer([-2, 2], log_std[shown]))
    ax.hlines(
        rows, *np.exp(np.outer([-2, 2], update.prior_std[shown])), color="0.88", linewidth=7, label="Prior"
    )
    ax.axvline(1, color="0.5", linewidth=0.8)
    is_determined = np.array(columns["determined"])[shown]
    for mask, color, label in ((is_determined, "C0", "Determined"), (~is_determined, "C1", "Not determined")):
        if mask.any():
            errors = np.array([factors - lower, upper - factors])[:, mask]
            ax.errorbar(
                factors[mask], rows[mask], xerr=errors, fmt="o", markersize=4, color=color, label=label
            )
    ax.set_yticks(rows, [columns["parameter"][index] for index in shown], fontsize="small")
    # A spring's interval is so wide that it would hide the others.
    limits = min(0.7, 0.8 * factors.min()), max(1.4, 1.25 * factors.max())
    ax.set(xscale="log", xlim=limits, ylim=(len(shown) - 0.5, -0.5), xlabel="Factor")
    ax.xaxis.set_major_formatter("{x:g}")
    if limits[1] < 10 * limits[0]:
        ax.xaxis.set_major_locator(MaxNLocator(8))
    ax.minorticks_off()
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    return ax


def _plot_before_and_after(update: ModelUpdate, before: Any, after: Any, label: str, ax: Axes | None) -> Axes:
    import numpy as np

    from modalcore.report.plotting import axis

    ax = axis(ax)
    positions = np.arange(len(before))
    ax.bar(positions - 0.2, before, 0.4, color="0.7", label="Before")
    ax.bar(positions + 0.2, after, 0.4, color="C0", label="After")
    ax.axhline(0, color="0.3", linewidth=0.8)
    ax.set_xticks(positions, [str(mode + 1) for mode in update.comparison.modes])
    ax.set(xlabel="Mode", ylabel=label)
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return ax


def plot_update_frequencies(update: ModelUpdate, *, ax: Axes | None = None) -> Axes:
    """Plot each mode's frequency error in percent, before and after updating.

    Parameters
    ----------
    update : ModelUpdate
        The result of ``update_structure``.
    ax : matplotlib.axes.Axes, optional
        The axis to draw on. By default that of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axis.
    """
    comparison = update.comparison
    label = "Model less measurement (%)"
    return _plot_before_and_after(
        update, 100 * comparison.initial_errors, 100 * comparison.updated_errors, label, ax
    )


def plot_update_shapes(update: ModelUpdate, *, ax: Axes | None = None) -> Axes:
    """Plot 1 - MAC between each measured shape and the model's, before and after updating.

    Parameters
    ----------
    update : ModelUpdate
        The result of ``update_structure``.
    ax : matplotlib.axes.Axes, optional
        The axis to draw on. By default that of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axis.
    """
    comparison = update.comparison
    return _plot_before_and_after(
        update, 1 - comparison.initial_mac, 1 - comparison.updated_mac, "1 - MAC", ax
    )


def updating_report(
    update: ModelUpdate,
    *,
    sensor_names: Sequence[str] | None = None,
    zone_names: Sequence[str] | None = None,
    inputs: Mapping[str, Any] | None = None,
) -> Report:
    """Build the before-and-after report of a model update.

    Parameters
    ----------
    update : ModelUpdate
        The result of ``update_structure``.
    sensor_names, zone_names : sequence of str, optional
        The label of each sensor and of each zone.
    inputs : mapping, optional
        Further entries for the report's closing section, by label.

    Returns
    -------
    Report
        The page, to which more can be added before it is saved.

    Examples
    --------
    >>> model = mc.structures.Structure([[1.0]], [[[100.0]]])
    >>> modes = mc.modal.IdentifiedModes("survey", np.array([1.5]), np.ones((1, 1)))
    >>> update = mc.structures.update_structure(model, [0], modes, n_modes=1)
    >>> "went from 6.10%" in mc.report.updating_report(update).html()
    True
    """
    from modalcore.report.page import Report

    entries = {**(inputs or {}), "Identifications": update.n_identifications}
    if sensor_names is not None:
        entries["Sensors"] = sensor_names
    settings = {
        "Model error in frequency": f"{update.frequency_cov:.2%}",
        "Model error in shape": update.shape_std,
        "Gauss-Newton steps": update.n_iterations,
    }
    report = Report(
        "How well does the model fit?", describe_update(update), inputs=entries, settings=settings
    )
    comparison = update.comparison
    report.key_figures(
        {
            "Largest frequency error before": f"{_find_largest_error(update, comparison.initial_errors):.2%}",
            "Largest frequency error after": f"{_find_largest_error(update, comparison.updated_errors):.2%}",
            "Lowest MAC after": float(comparison.updated_mac[comparison.is_fitted].min(initial=1)),
            "Parameters not determined": len(update.undetermined),
        }
    )
    if caveats := list_caveats(update, sensor_names, zone_names):
        report.heading("What the data do not settle")
        for caveat in caveats:
            report.text(caveat)
    report.heading("Modes")
    report.plot(lambda ax: plot_update_frequencies(update, ax=ax), "The error in each frequency.")
    report.plot(lambda ax: plot_update_shapes(update, ax=ax), "The error in each shape at the sensors.")
    report.table(*tabulate_modes(update))
    report.heading("Parameters")
    report.text(
        "Each factor multiplies a stiffness or a mass of the initial model. Modes cannot tell a stiffer "
        "structure from a lighter one, so the overall level of the factors rests on the prior of the mass."
    )
    report.plot(
        lambda ax: plot_update_factors(update, zone_names=zone_names, ax=ax),
        "Each factor with two standard deviations.",
        size=(11, 1.2 + 0.22 * min(len(update.names), _MAX_PLOTTED_PARAMETERS)),
        wide=True,
    )
    report.table(*tabulate_parameters(update, zone_names))
    return report
