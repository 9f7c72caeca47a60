"""The plate demo's experiment, in millimetres: train on a harmonic load, then test on a simulated flow."""

import time
from dataclasses import dataclass

import numpy as np

from modalcore._core.progress import StageReporter, report_stage
from modalcore.modal import ModalModel
from modalcore.reconstruction import (
    MethodComparison,
    ModeSelection,
    Reconstructor,
    Validation,
    compare_methods,
    field_error,
    select_modes,
    validate,
)
from modalcore.reconstruction.comparison import add_test_noise
from modalcore.structures import harmonic_response, plate_model, random_pressure_states

FRAME_RATE = 123.0
_N_FRAMES = 1230
_N_EDDIES = 60
_N_SENSORS = 7
_RMS_DEFLECTION_MM = 4


@dataclass(frozen=True)
class Trial:
    """One method on one set of readings.

    `errors` are those at the validation points. `latency` is the p50, p99 and maximum per frame, in seconds.
    """

    name: str
    noise_std: float
    reconstructor: Reconstructor
    frames: np.ndarray
    errors: Validation
    field_error: float
    latency: np.ndarray


@dataclass(frozen=True)
class PlateStudy:
    """Every trial of the demo. `validation_points` are the markers A, B and C, which are not inputs."""

    model: ModalModel
    validation_points: np.ndarray
    selection: ModeSelection
    times: np.ndarray
    true_fields: np.ndarray
    comparison: MethodComparison
    trials: list[Trial]

    @property
    def default_trial(self) -> Trial:
        """The default method on noisy markers."""
        return self.trials[-1]


def build_paper_experiment(n_snapshots: int) -> tuple[ModalModel, np.ndarray, np.ndarray]:
    """Return the plate, its ten markers, and its modal coordinates under 50 N at 50 Hz for 50 s of 52 s."""
    model = plate_model(0.2, 0.4, 0.0025)
    markers = model.points_at([(0, 0.02 * marker) for marker in range(1, 11)])
    y = np.asarray(model.coordinates)[:, 1]
    is_free_edge = y == y.max()
    forces = 50 * is_free_edge / is_free_edge.sum()
    times = np.linspace(0, 52, n_snapshots + 1)[1:]
    return model, markers, 1000 * harmonic_response(model, forces, 50, times, duration=50)


def simulate_flow_response(model: ModalModel, times: np.ndarray, seed: int) -> np.ndarray:
    """Return modal coordinates under steady drag and 0.3 to 20 Hz eddies on the lower half, 10% damped."""
    rng = np.random.default_rng(seed)
    y = np.asarray(model.coordinates)[:, 1]
    wetted = np.flatnonzero(y >= y.max() / 2)
    drag = random_pressure_states(model, 1, correlation_length=1e3, region=wetted)[0]
    eddies = random_pressure_states(model, 2 * _N_EDDIES, correlation_length=0.04, region=wetted, seed=seed)
    eddy_omega = 2 * np.pi * np.exp(rng.uniform(np.log(0.3), np.log(20), (_N_EDDIES, 1)))
    ratio = eddy_omega / np.asarray(model.omega)
    amplitudes = (eddies[::2] + 1j * eddies[1::2]) / (1 - ratio**2 + 0.2j * ratio) / np.sqrt(_N_EDDIES)
    steady = 2 * drag / np.sqrt(np.mean((model.shapes @ drag) ** 2))
    return steady + (np.exp(1j * times[:, None] * eddy_omega.T) @ amplitudes).real


def measure_frame_latencies(reconstructor: Reconstructor, frames: np.ndarray) -> np.ndarray:
    """Return the seconds that `stream` takes for each frame's full field."""
    step = reconstructor.stream()
    out = np.empty(reconstructor.model.n_points)
    read_clock = time.perf_counter
    seconds = np.empty(len(frames))
    step(frames[0], out)
    for index, frame in enumerate(frames):
        start = read_clock()
        step(frame, out)
        seconds[index] = read_clock() - start
    return seconds


def run_plate_study(
    *, noise_std: float, n_snapshots: int, n_trees: int, seed: int, stages: StageReporter | None = None
) -> PlateStudy:
    """Run the published methods without noise, then every method with `noise_std` mm of noise."""
    with report_stage(stages, f"Plate model and {n_snapshots:,} snapshots"):
        model, markers, training = build_paper_experiment(n_snapshots)
        sensors, validation_points = np.split(markers, [_N_SENSORS])
        times = np.arange(_N_FRAMES) / FRAME_RATE
        true_fields = simulate_flow_response(model, times, seed) @ model.shapes.T
        true_fields *= _RMS_DEFLECTION_MM / np.sqrt(np.mean(true_fields[:, validation_points[-1]] ** 2))
    with report_stage(stages, "Labelling snapshots") as progress:
        selection = select_modes(model, sensors, modal_coordinates=training, curves=True, progress=progress)
    with report_stage(stages, "Training the paper's ISPEC forest") as progress:
        ispec = Reconstructor(model, sensors, noise_std=0, method="ispec", n_trees=n_trees, seed=seed)
        ispec.fit(modal_coordinates=training, progress=progress)
    with report_stage(stages, "Training and comparing the other methods") as progress:
        comparison = compare_methods(
            model,
            sensors,
            modal_coordinates=training,
            test_snapshots=true_fields,
            noise_std=noise_std,
            n_trees=n_trees,
            seed=seed,
            progress=progress,
        )

    def run_trial(name: str, reconstructor: Reconstructor, trial_noise_std: float) -> Trial:
        frames = add_test_noise(true_fields[:, sensors], trial_noise_std, seed)
        fields = reconstructor.predict(frames)
        return Trial(
            name,
            trial_noise_std,
            reconstructor,
            frames,
            errors=validate(true_fields[:, validation_points], fields[:, validation_points]),
            field_error=field_error(true_fields, fields),
            latency=np.percentile(measure_frame_latencies(reconstructor, frames), [50, 99, 100]),
        )

    fitted = comparison.reconstructors
    published = {"regression, as published": fitted["paper"], "ispec, as published": ispec}
    all_methods = published | {name: fitted[name] for name in ("fixed", "ispec", "regression", "bayes")}
    with report_stage(stages, "Streaming the flow"):
        trials = [run_trial(name, reconstructor, 0.0) for name, reconstructor in published.items()]
        trials += [run_trial(name, reconstructor, noise_std) for name, reconstructor in all_methods.items()]
    return PlateStudy(model, validation_points, selection, times, true_fields, comparison, trials)
