"""Prints the first accuracy table of docs/methods/reconstruction.md."""

from collections import defaultdict
from itertools import product

import numpy as np

import modalcore as mc
from modalcore.reconstruction import compare_methods, field_error
from modalcore.structures import harmonic_response, random_pressure_states

PLATES = [(0.22, 0.42, 0.002), (0.12, 0.45, 0.0035), (0.3, 0.36, 0.0025)]
NOISE_MM = [0.001, 0.02, 0.1]


def iter_layouts(model, rng):
    width, length = model.coordinates.max(axis=0)
    near_clamp = np.flatnonzero((model.coordinates[:, 1] > 0) & (model.coordinates[:, 1] < 0.6 * length))
    yield "along an edge", model.points_at([(width, 0.05 * length * marker) for marker in range(1, 8)])
    yield "scattered", rng.choice(near_clamp, 7, replace=False)


def measure_case(model, sensors, states, harmonic, noise, rng):
    """Yield (metric, value) pairs for one case."""
    training, truth = np.split(states @ model.shapes.T, [2000])
    result = compare_methods(model, sensors, training, test_snapshots=truth, noise_std=noise, n_trees=20)
    for method, error in result.error.items():
        yield f"Error over hindsight: `{method}`", error / result.hindsight_error
    yield "Values in the 95% band: `bayes`", result.coverage["bayes"]
    frames = truth[:, sensors] + noise * rng.normal(size=(len(truth), 7))
    for name, coordinates in (("with no snapshots", None), ("trained on one harmonic load", harmonic)):
        reconstructor = mc.Reconstructor(model, sensors, noise_std=noise).fit(modal_coordinates=coordinates)
        field = reconstructor.predict(frames)
        is_moving = model.shapes.any(axis=1)
        yield f"Error over hindsight: `bayes` {name}", field_error(truth, field) / result.hindsight_error
        yield (
            f"Values in the 95% band: `bayes` {name}",
            (abs(field - truth) < 1.96 * reconstructor.predict_std(frames))[:, is_moving].mean(),
        )
    reconstructor = result.reconstructors["bayes"]
    dropout_errors = [
        field_error(truth, reconstructor.predict(np.where(np.arange(7) == missing_sensor, np.nan, frames)))
        for missing_sensor in range(7)
    ]
    yield (
        "Error with a marker lost over that with all, mean of the seven",
        np.mean(dropout_errors) / result.error["bayes"],
    )
    yield (
        "Error with a marker lost over that with all, worst of the seven",
        max(dropout_errors) / result.error["bayes"],
    )


def main():
    rng = np.random.default_rng(11)
    results = defaultdict(lambda: defaultdict(list))
    for size in PLATES:
        model = mc.plate_model(*size, n_modes=40, mesh=(10, 20))
        span_fraction = model.coordinates[:, 1] / size[1]
        harmonic = harmonic_response(
            model, 50e3 * (span_fraction == 1) / 11, 50, np.linspace(0, 52, 3000), duration=50
        )
        for (layout, sensors), correlation_fraction, noise in product(
            iter_layouts(model, rng), (0.04, 0.2), NOISE_MM
        ):
            region = np.flatnonzero(span_fraction >= 0.5)
            states = 10 * random_pressure_states(
                model, 3000, correlation_length=correlation_fraction * size[1], region=region, seed=3
            )
            for metric, value in measure_case(model, sensors, states, harmonic, noise, rng):
                results[metric][layout].append(value)
    print("| Median (least to most) | Markers along an edge | Markers scattered |\n| --- | --- | --- |")
    for metric, by_layout in sorted(results.items()):
        cells = [
            "{:,.2f} ({:,.2f} to {:,.2f})".format(*np.percentile(values, [50, 0, 100]))
            for values in by_layout.values()
        ]
        print(f"| {metric} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
