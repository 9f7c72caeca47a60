"""The tower study: its input files, and estimates of its base stress and fatigue against the truth."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from modalcore import io
from modalcore.demos.tower_model import Simulation
from modalcore.io.quantities import STANDARD_GRAVITY
from modalcore.modal import ModalModel
from modalcore.reconstruction import (
    DynamicReconstructor,
    Reconstructor,
    SNCurve,
    compute_fatigue_damage,
    count_cycles,
)
from modalcore.reconstruction.fatigue.assessment import FatigueAssessment

if TYPE_CHECKING:
    from modalcore.report import Report

CURVE = SNCurve(71, knee_cycles=5e6, cutoff_cycles=1e8)  # detail category 71 of EN 1993-1-9, in MPa
MPA_PER_PA = 1e-6
SCORE_HEADER = ("method", "stress error, %", "within the 95% band", "damage", "of the true damage")
_FREQUENCY_FACTOR = 1.03
_DAMPING_FACTOR = 0.5
_PLOTTED_SECONDS = 40


@dataclass(frozen=True, eq=False)
class StressEstimate:
    """One method's stress and standard error at the base, `(n_frames,)` in MPa."""

    method: str
    stress: np.ndarray
    std: np.ndarray


def write_tower_inputs(tower: Simulation, directory: Path) -> None:
    """Write modes.mcz, whose frequencies and damping are off, sensors.csv and readings.csv."""
    model = tower.model
    assert model.omega is not None
    assert model.damping_ratios is not None
    ModalModel(
        model.shapes,
        _FREQUENCY_FACTOR * model.omega,
        model.coordinates,
        damping_ratios=_DAMPING_FACTOR * model.damping_ratios,
        node_ids=model.node_ids,
        components=model.components,
        cells=model.cells,
    ).save(directory / "modes.mcz")
    is_gauge = tower.derivative_orders == 0
    units = np.where(is_gauge, "microstrain", "g")
    factors = np.where(is_gauge, 1e6, 1 / STANDARD_GRAVITY)
    io.write_table(
        directory / "sensors.csv",
        {
            "name": tower.sensor_names,
            "node": model.node_ids[tower.sensors],
            "quantity": np.where(is_gauge, "strain", "acceleration"),
            "unit": units,
            "noise": (tower.noise_std * factors).round(7),
        },
    )
    headers = map("{} [{}]".format, tower.sensor_names, units)
    readings = dict(zip(headers, (tower.frames * factors).round(7).T, strict=True))
    io.write_table(
        directory / "readings.csv", {"time [s]": np.arange(len(tower.frames)) / tower.fs, **readings}
    )


def estimate_base_stress(tower: Simulation, dynamic: DynamicReconstructor) -> list[StressEstimate]:
    """Return the estimate in time from all sensors, and the one frame by frame from the gauges."""
    is_gauge = tower.derivative_orders == 0
    static = Reconstructor(dynamic.model, tower.sensors[is_gauge], noise_std=tower.noise_std[is_gauge]).fit()
    cases: list[tuple[str, Any, np.ndarray]] = [
        ("in time, all sensors", dynamic, tower.frames),
        ("frame by frame, gauges", static, tower.frames[:, is_gauge]),
    ]
    return [
        StressEstimate(
            method,
            MPA_PER_PA * reconstructor.predict(frames, points=[tower.hot_spot])[:, 0],
            MPA_PER_PA * reconstructor.predict_std(frames, points=[tower.hot_spot])[:, 0],
        )
        for method, reconstructor, frames in cases
    ]


def compute_true_stress(tower: Simulation) -> np.ndarray:
    """Return the true stress at the base, `(n_frames,)` in MPa."""
    return MPA_PER_PA * tower.compute_truth([tower.hot_spot])[:, 0]


def score_estimate(estimate: StressEstimate, truth: np.ndarray) -> dict[str, Any]:
    """Return a row for `SCORE_HEADER`. The error is the RMS error over the truth's standard deviation."""
    error = estimate.stress - truth
    damage = CURVE.compute_damage(count_cycles(estimate.stress))
    true_damage = CURVE.compute_damage(count_cycles(truth))
    return {
        "method": estimate.method,
        "stress_error_percent": float(100 * np.sqrt(np.mean(error**2)) / truth.std()),
        "coverage": float(np.mean(np.abs(error) <= 1.96 * estimate.std)),
        "damage": damage,
        "damage_ratio": damage / true_damage if true_damage else None,
    }


def build_tower_report(
    tower: Simulation,
    dynamic: DynamicReconstructor,
    estimates: list[StressEstimate],
    assessment: FatigueAssessment,
    answer: str,
) -> "Report":
    """Build the page that compares the estimates with the truth."""
    from modalcore.report import Report, plot_history
    from modalcore.report.fatigue import describe_curve, plot_range_histogram

    truth = compute_true_stress(tower)
    report = Report(
        "What is the stress where no sensor can go?",
        answer,
        inputs={
            "Structure": "a simulated steel tower of 100 m in 20 m of water, under wind and waves",
            "Sensors": tower.sensor_names,
            "Recording": f"{len(truth) / tower.fs:g} s at {tower.fs:g} Hz",
        },
        settings={
            "Model": f"{tower.model.n_modes} of the truth's {tower.true_model.n_modes} "
            "modes, with frequencies "
            f"{_FREQUENCY_FACTOR - 1:.0%} too high and {_DAMPING_FACTOR:g} times the "
            "damping. No load is given.",
            "S-N curve": describe_curve(assessment, "MPa"),
        },
    )
    report.table(SCORE_HEADER, [list(score_estimate(estimate, truth).values()) for estimate in estimates])
    half_width = round(_PLOTTED_SECONDS * tower.fs / 2)
    start = max(0, min(int(np.abs(truth).argmax()) - half_width, len(truth) - 2 * half_width))
    window = slice(start, start + 2 * half_width)
    times = (np.arange(len(truth)) / tower.fs)[window]
    stresses = {estimate.method: estimate.stress[window] for estimate in estimates}
    errors = {method: stress - truth[window] for method, stress in stresses.items()}
    report.heading("Stress at the base")
    report.plot(
        lambda ax: plot_history(times, stresses, truth=truth[window], label="Stress (MPa)", ax=ax),
        "Around its largest value. The nearest gauge is 16 m higher.",
        wide=True,
    )
    report.plot(
        lambda ax: plot_history(times, errors, std=estimates[0].std[window], label="Error (MPa)", ax=ax),
        "The errors. The band of the estimate in time should contain zero 95% of the time.",
        wide=True,
    )

    true_basis = MPA_PER_PA * tower.true_model.shapes[assessment.points].T
    true_damage = compute_fatigue_damage(tower.true_coordinates, true_basis, CURVE).damage
    assert tower.model.coordinates is not None
    heights = tower.model.coordinates[:, 2]

    def plot_damage_profile(ax: Any) -> None:
        ax.plot(true_damage, heights[assessment.points], color="black", linewidth=1.8, label="True")
        ax.plot(assessment.fatigue.damage, heights[assessment.points], label="Estimated")
        for order, marker, label in ((0, "s", "Gauges"), (2, "^", "Accelerometers")):
            sensor_heights = heights[tower.sensors[tower.derivative_orders == order]]
            ax.plot(0 * sensor_heights, sensor_heights, marker, label=label)
        ax.set(xlabel="Damage", ylabel="Height above the seabed (m)")
        ax.legend()

    report.heading("Fatigue")
    report.plot(plot_damage_profile, "Miner's sum of this recording along the tower.")
    report.plot(
        lambda ax: plot_range_histogram(assessment.histograms[0], "MPa", ax=ax),
        f"The estimated cycles at node {assessment.hot_spots[0].node}, the worst hot spot.",
    )
    assert tower.model.frequencies is not None
    assert tower.model.damping_ratios is not None
    columns = {
        "Model (Hz)": _FREQUENCY_FACTOR * tower.model.frequencies,
        "Fitted (Hz)": dynamic.frequencies,
        "True (Hz)": tower.model.frequencies,
        "Fitted damping (%)": 100 * dynamic.damping_ratios,
        "True damping (%)": 100 * tower.model.damping_ratios,
    }
    observed = np.flatnonzero(tower.model.frequencies < tower.fs / 2)
    report.heading("What the fit learned of the modes")
    report.table(
        ["Mode", *columns], ([mode + 1, *(values[mode] for values in columns.values())] for mode in observed)
    )
    return report
