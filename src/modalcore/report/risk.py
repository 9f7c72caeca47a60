"""The report on sensor layouts."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from modalcore.report.text import format_value

if TYPE_CHECKING:
    from modalcore.report.page import Report
    from modalcore.risk import LayoutRanking, Noise, Risk, Study

LAYOUT_HEADER = (
    "Sensors",
    "Total cost",
    "Std. error",
    "Sensor cost",
    "False alarms",
    "Missed",
    "Tied with best",
)
RULE_HEADER = ("Rule", "Bayes risk", "Std. error", "False alarms", "Missed", "ROC area")
CALIBRATION_NOTE = (
    "The costs assume a calibrated system: a rule fitted to a baseline of the healthy structure. "
    "A rule without a baseline must allow for model error, and costs more."
)
_MAX_TABLE_ROWS = 16
_MAX_LABEL_LENGTH = 48
_RISK_COLUMNS = (
    "total",
    "value",
    "std_error",
    "sensor_cost",
    "value_of_information",
    "net_value",
    "false_alarm_rate",
    "false_alarm_std_error",
    "miss_rate",
    "miss_std_error",
)
_COST_NAMES = ("false_alarm", "missed", "repair", "healthy", "failure", "system", "sensor")


def describe_ranking(study: Study, ranking: LayoutRanking) -> str:
    """Return the conclusion of a ranking, in two or three sentences."""
    best = ranking.best
    best_monitored = _find_best_monitored(ranking)
    sensors = _format_sensors(study, best_monitored.sensors)
    cost = f"{format_value(best_monitored.total)} ± {best_monitored.std_error:.2g}"
    if best.sensors:
        subject = "The best layout" if ranking.exhaustive else "The best layout found"
        text = (
            f"Monitoring pays. {subject} is {sensors}: its expected cost is {cost} with the "
            f"sensors, against {format_value(best.no_monitoring)} with no monitoring."
        )
    else:
        text = (
            f"Monitoring does not pay. With none the expected cost is {format_value(best.total)}, and with "
            f"the best layout, {sensors}, it is {cost}."
        )
    if n_tied := len(ranking.tied) - 1:
        subject = "One other layout is" if n_tied == 1 else f"{n_tied} other layouts are"
        text += f" {subject} tied with it, within the sampling error."
    return text


def build_layout_row(study: Study, ranking: LayoutRanking, risk: Risk) -> list[Any]:
    """Return one layout's cells under `LAYOUT_HEADER`. A long layout is labelled by candidate indices."""
    label = _format_sensors(study, risk.sensors)
    if len(label) > _MAX_LABEL_LENGTH:
        label = f"candidates {' '.join(map(str, risk.sensors))}"
    return [
        label,
        risk.total,
        _round_error(risk),
        risk.sensor_cost,
        *_format_rates(risk),
        ranking.is_tied(risk),
    ]


def build_rule_rows(risks: Mapping[str, Risk]) -> list[list[Any]]:
    """Return each named rule's cells under `RULE_HEADER`."""
    return [
        [name, risk.value, _round_error(risk), *_format_rates(risk), risk.roc.area]
        for name, risk in risks.items()
    ]


def build_layout_columns(study: Study, ranking: LayoutRanking) -> dict[str, list[Any]]:
    """Return every ranked layout, as the columns of layouts.csv."""
    risks = ranking.risks
    return {
        "sensors": [_format_sensors(study, risk.sensors) for risk in risks],
        "n_sensors": [len(risk.sensors) for risk in risks],
        **{name: [getattr(risk, name) for risk in risks] for name in _RISK_COLUMNS},
        "std_error_against_best": [risk.paired_std_error(ranking.best) for risk in risks],
        "tied_with_best": [ranking.is_tied(risk) for risk in risks],
    }


def summarize_ranking(study: Study, ranking: LayoutRanking) -> dict[str, Any]:
    """Return a ranking as JSON-compatible values."""
    columns = build_layout_columns(study, ranking)
    columns["sensors"] = [[study.candidate_names[index] for index in risk.sensors] for risk in ranking.risks]
    columns["candidates"] = [risk.sensors for risk in ranking.risks]
    layouts = convert_to_records(columns)
    return {
        "answer": describe_ranking(study, ranking),
        "best": layouts[0],
        "no_monitoring": ranking.best.no_monitoring,
        "exhaustive": ranking.exhaustive,
        "n_tried": ranking.n_tried,
        "layouts": layouts,
    }


def convert_to_records(columns: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    """Convert columns to one dictionary for each row."""
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def layout_report(
    study: Study,
    ranking: LayoutRanking,
    *,
    inputs: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Report:
    """Build a report on where sensors should go, and whether they pay.

    Parameters
    ----------
    study : Study
        The study that was ranked.
    ranking : LayoutRanking
        The result of ``study.rank_layouts``.
    inputs, settings : mapping, optional
        Further entries for the report's closing sections, by label.

    Returns
    -------
    Report
        The page, to which more can be added before it is saved.

    Examples
    --------
    >>> study = mc.read_study(mc.io.example_study("cantilever"))
    >>> ranking = study.rank_layouts(n_samples=1000, max_sensors=1)
    >>> "Monitoring pays" in mc.report.layout_report(study, ranking).html()
    True
    """
    # Imported here, so that a ranking that is only printed does not import matplotlib.
    from modalcore.report import risk_plots as plots
    from modalcore.report.page import Report

    report = Report(
        "Where should sensors go?",
        describe_ranking(study, ranking),
        inputs={**(inputs or {}), **_describe_study(study)},
        settings=settings,
    )
    best_monitored = _find_best_monitored(ranking)
    report.key_figures(
        {
            "Cost with the best layout": best_monitored.total,
            "Cost with no monitoring": best_monitored.no_monitoring,
            "Value of information": best_monitored.value_of_information,
            "False alarms": f"{best_monitored.false_alarm_rate:.2%}",
            "Damage missed": f"{best_monitored.miss_rate:.2%}",
        }
    )
    report.heading("Layouts")
    if ranking.exhaustive:
        scope = f"All {ranking.n_tried:,} layouts were scored."
    else:
        scope = (
            f"A search tried {ranking.n_tried:,} layouts, and its finalists were scored again on new samples."
        )
    report.text(
        f"{scope} Every figure comes from simulated measurements of the model. The layouts share their "
        "random numbers, so differences between them are more precise than each cost is."
    )
    report.text(CALIBRATION_NOTE)
    if study.geometry is not None:
        report.plot(
            bind_plot(plots.plot_layout, study, best_monitored.sensors),
            "The best layout. The plots number the candidates, whose names are under Inputs.",
            size=(11, 4.2 if study.geometry.elements.shape[2] == 3 else 2.8),
            wide=True,
        )
    report.plot(bind_plot(plots.plot_cost_by_count, ranking), "The best layout for each number of sensors.")
    report.plot(
        bind_plot(plots.plot_layout_ranking, ranking),
        "Against the best, with two standard errors. Red is a tie.",
    )
    report.plot(
        bind_plot(plots.plot_risk_roc, {"Best layout": best_monitored}),
        "Detection against false alarms. The dot is the rule.",
    )
    report.plot(
        bind_plot(plots.plot_frequency_loss, study), "How damage moves the frequencies, in each scenario."
    )
    for caption, risks in (
        ("The best layout for each number of sensors", ranking.best_by_count.values()),
        ("The leading layouts", ranking.risks[:_MAX_TABLE_ROWS]),
    ):
        report.table(LAYOUT_HEADER, [build_layout_row(study, ranking, risk) for risk in risks], caption)
    return report


def bind_plot(plot: Callable[..., Any], *arguments: Any) -> Callable[[Any], Any]:
    """Bind a plot function's arguments, leaving the axis that `Report.plot` and `save_plot` pass."""
    return lambda ax: plot(*arguments, ax=ax)


def _find_best_monitored(ranking: LayoutRanking) -> Risk:
    return next(risk for risk in ranking.risks if risk.sensors)


def _format_sensors(study: Study, sensors: Sequence[int]) -> str:
    return ", ".join(study.candidate_names[sensor] for sensor in sensors) or "no monitoring"


def _round_error(risk: Risk) -> float:
    return float(f"{risk.std_error:.2g}")


def _format_rates(risk: Risk) -> tuple[str, str]:
    return f"{risk.false_alarm_rate:.2%}", f"{risk.miss_rate:.2%}"


def _describe_noise(noise: Noise) -> str:
    if records := noise.records:
        return (
            f"identification of {records.n_records} simulated records of {records.duration:g} s for each "
            f"layout, with sensor noise {records.sensor_noise:g}"
        )
    if noise.covariance is not None:
        return "covariance"
    model = noise.model or "observability"  # as rank_layouts takes it
    return f"{model}: {noise.frequency_cov:.2%} on frequencies, {noise.shape_std:g} on shapes"


def _describe_study(study: Study) -> dict[str, Any]:
    surrogate = study.surrogate
    min_severity, max_severity = surrogate.severity_range
    costs = {name.replace("_", " "): getattr(study.costs, name) for name in _COST_NAMES}
    entries = {
        "Study": study.name,
        "Healthy frequencies (Hz)": surrogate.healthy_omega / (2 * math.pi),
        "Candidates": "; ".join(f"{index}: {name}" for index, name in enumerate(study.candidate_names)),
        "Damage": f"probability {study.prior.probability:g}, over {surrogate.n_scenarios - 1:,} scenarios",
        "Severity": f"Beta({format_value(study.prior.severity)}) from {min_severity:g} to {max_severity:g}",
        "Noise": _describe_noise(study.noise),
        "Costs": "; ".join(f"{name} {format_value(cost)}" for name, cost in costs.items() if cost),
    }
    if temperature := study.temperature:
        entries["Temperature"] = (
            f"standard deviation {temperature.std:g}, not measured; "
            f"relative change of frequency per degree {format_value(temperature.frequency_slope)}"
        )
    if error := surrogate.error:
        entries["Surrogate error"] = f"{error.omega:.1e} in frequency, {error.mac:.1e} in 1 - MAC"
    return entries
