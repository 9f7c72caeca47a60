"""Workloads of the reconstruction kernels."""

from functools import cache, partial
from typing import Any

import numpy as np

import modalcore as mc
from modalcore.workflows.kernels.workloads.common import (
    FLOAT_TYPES,
    Benchmark,
    Call,
    build_string_model,
    draw_normal,
)

_SENSORS = np.linspace(100, 3300, 7).astype(int)


def _simulate_snapshots(frame_count: int) -> np.ndarray:
    modal_coordinates = draw_normal(frame_count, 50) / np.arange(1, 51) ** 2
    return modal_coordinates @ build_string_model().shapes.T


@cache
def _fit_reconstructor(method: Any, noise_std: float = 0.01, n_trees: int = 100) -> "mc.Reconstructor":
    model = build_string_model()
    reconstructor = mc.Reconstructor(model, _SENSORS, noise_std=noise_std, method=method, n_trees=n_trees)
    return reconstructor.fit(_simulate_snapshots(1000))


def _prepare_selection(frame_count: int) -> Call:
    return partial(mc.select_modes, build_string_model(), _SENSORS, _simulate_snapshots(frame_count))


def _prepare_stream(method: str, _: int) -> Call:
    frame = _simulate_snapshots(1)[0, _SENSORS]
    return partial(_fit_reconstructor(method).stream(), frame, np.empty(build_string_model().n_points))


def _prepare_prediction(frame_count: int) -> Call:
    frames = _simulate_snapshots(frame_count)[:, _SENSORS]
    fields = np.empty((frame_count, build_string_model().n_points))
    return partial(_fit_reconstructor("bayes").predict, frames, out=fields)


BENCHMARKS = (
    Benchmark("select_modes", "{} snapshots of 3,321 points, 50 modes", 15_000, _prepare_selection),
    Benchmark("stream bayes", "{} frame, 7 sensors to 3,321 points", 1, partial(_prepare_stream, "bayes")),
    Benchmark("stream regression", "{} frame, 100 trees", 1, partial(_prepare_stream, "regression")),
    Benchmark("predict", "{} frames of 3,321 points", 5_000, _prepare_prediction),
)


def warm_up() -> None:
    """Run each kernel of the area once."""
    model = build_string_model()
    for dtype in FLOAT_TYPES:
        snapshots = _simulate_snapshots(100).astype(dtype)
        mc.select_modes(model, _SENSORS, snapshots)
        snapshots.flags.writeable = False  # as a memory-mapped file is
        mc.select_modes(model, _SENSORS, snapshots)

    frames = _simulate_snapshots(100)[:, _SENSORS]
    frames[1, 0] = np.nan
    field = np.zeros(model.n_points)
    for method, noise_std in (("bayes", 0.01), ("fixed", 0.01), ("regression", 0.01), ("ispec", 0.0)):
        reconstructor = _fit_reconstructor(method, noise_std, n_trees=2)
        for readings in (frames, frames.astype(np.float32)):
            reconstructor.predict(readings)
            reconstructor.predict_std(readings)
        reconstructor.check(frames)
        mc.reconstruction.relative_magnitudes(reconstructor.modal_coordinates(frames))
        reconstructor.stream()(frames[0], field, field.copy())

    for placement in ("variance", "qr", "efi"):
        mc.reconstruction.place_sensors(model, 7, method=placement)
    fields = mc.structures.harmonic_response(model, field, 1, np.arange(100)) @ model.shapes.T
    mc.reconstruction.field_error(fields, fields)
    mc.reconstruction.validate(fields[:, _SENSORS].copy(), frames.copy())
