import tracemalloc

import numpy as np
import pytest

import modalcore as mc
from benchmarks import limits
from benchmarks.plate import build_paper_plate, build_random_model, make_tolerance_check
from benchmarks.scaling import measure_growth, measure_thread_speedup
from modalcore.reconstruction import rank_modes


def correlate_numpy(shapes, readings):
    modes = shapes - shapes.mean(0)
    centered = readings - readings.mean(1, keepdims=True)
    return (
        centered @ (modes / np.linalg.norm(modes, axis=0)) / np.linalg.norm(centered, axis=1, keepdims=True)
    )


def select_modes_numpy(model, sensors, snapshots, criterion="regression"):
    """Gram form: one product with the modes, one batched QR for all nested subsets, no candidate field."""
    shapes = model.shapes
    n, n_points = snapshots.shape
    k = min(len(sensors), model.n_modes)
    readings = snapshots[:, sensors].astype(float)
    means = shapes.mean(0)
    centered = shapes - means
    gram = centered.T @ centered / n_points
    products = (snapshots @ np.c_[centered, np.ones(n_points)].astype(snapshots.dtype)) / n_points
    mean = products[:, -1:]
    variance = np.einsum("ij,ij->i", snapshots, snapshots)[:, None] / n_points - mean**2
    if criterion == "ispec":
        full_gram = gram + np.outer(means, means)
        energy = np.linalg.solve(full_gram, (products[:, :-1] + mean * means).T).T ** 2 * model.omega**2
        ranking = energy = energy * full_gram.diagonal()
    else:
        ranking = np.abs(correlate_numpy(shapes[sensors], readings))
    order = np.argsort(-ranking, axis=1, kind="stable")[:, :k]
    q, r = np.linalg.qr(shapes[sensors].T[order].transpose(0, 2, 1))
    nested = np.cumsum(np.linalg.inv(r) * (readings[:, None] @ q), axis=2)
    covariance = (np.take_along_axis(products, order, 1)[:, None] @ nested)[:, 0]
    candidate_mean = (means[order][:, None] @ nested)[:, 0]
    candidate_variance = np.einsum("nir,nir->nr", gram[order[:, :, None], order[:, None]] @ nested, nested)
    correlation = covariance / np.sqrt(candidate_variance * variance)
    slope = covariance / variance
    low = correlation.min(1, keepdims=True)
    errors = (np.abs(slope - 1), np.abs(candidate_mean - slope * mean))
    score = (correlation - low) / (correlation.max(1, keepdims=True) - low)
    best = (score - sum(error / error.max(1, keepdims=True) for error in errors)).argmax(1)
    if criterion == "ispec":
        cumulative_energy = np.take_along_axis(energy, order, 1).cumsum(1)
        best = np.minimum((cumulative_energy < 0.95 * energy.sum(1, keepdims=True)).sum(1), k - 1)
    labels = np.zeros((n, model.n_modes), bool)
    np.put_along_axis(labels, order, np.arange(k) <= best[:, None], 1)
    squared_error = (candidate_variance - 2 * covariance + variance + (candidate_mean - mean) ** 2)[
        np.arange(n), best
    ]
    return labels, 100 * np.sqrt(np.abs(squared_error)) / np.ptp(snapshots, axis=1)


def make_label_check(min_agreement):
    def check(actual, expected):
        assert (actual.labels == expected[0]).all(1).mean() >= min_agreement
        assert np.median(np.abs(actual.nrmse - expected[1])) < 0.1

    return check


def compare_selection(
    compare_speed, case, model, sensors, snapshots, min_agreement=0.99, target=None, **options
):
    peers = {"NumPy, Gram form": lambda: select_modes_numpy(model, sensors, snapshots, **options)}

    def run_modalcore():
        return mc.select_modes(model, sensors, snapshots, **options)

    return compare_speed(
        "`select_modes`", case, run_modalcore, peers, check=make_label_check(min_agreement), target=target
    )


@pytest.fixture(scope="module")
def paper():
    model, sensors, coordinates = build_paper_plate()
    return model, sensors, coordinates @ model.shapes.T


@pytest.mark.headline
def test_headline(compare_speed, record_metric, paper):
    model, sensors, snapshots = paper
    seconds = compare_selection(
        compare_speed, "15,000 x 3,321 points x 50 modes", *paper, min_agreement=0.9995, target=12
    )
    record_metric(
        "`select_modes`",
        limits.format_limit_fraction(seconds, bytes_read=snapshots.nbytes, flops=18 * snapshots.size),
    )
    tracemalloc.start()
    mc.select_modes(*paper)
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    record_metric(
        "`select_modes`, peak memory on 399 MB of snapshots",
        f"{peak:.0f} MB",
        "no copy: under 40 MB",
        peak < 40,
    )
    tracemalloc.stop()
    record_metric(
        "`select_modes`, two threads against one",
        *measure_thread_speedup(lambda: mc.select_modes(*paper), repeat=7),
    )

    def select_small_batch():
        return mc.select_modes(model, sensors, snapshots[:1500])

    record_metric(
        "`select_modes`, ten times the snapshots",
        *measure_growth(select_small_batch, lambda: mc.select_modes(*paper)),
    )


def test_headline_on_five_layers(compare_speed):
    model, sensors, coordinates = build_paper_plate()
    layers = mc.ModalModel(np.vstack([model.shapes * (1 + layer / 50) for layer in range(5)]), model.omega)
    compare_selection(
        compare_speed,
        "15,000 x 16,605 points x 50 modes",
        layers,
        sensors,
        coordinates @ layers.shapes.T,
        0.9995,
        5,
    )


def test_input_layouts(compare_speed, paper):
    model, sensors, snapshots = paper
    compare_selection(compare_speed, "one snapshot", model, sensors, snapshots[7:8])
    compare_selection(compare_speed, "100 snapshots", model, sensors, snapshots[:100])
    compare_selection(
        compare_speed,
        "15,000 snapshots, float32",
        model,
        sensors,
        snapshots.astype(np.float32),
        min_agreement=0.8,
    )
    compare_selection(
        compare_speed, "5,000 snapshots, Fortran order", model, sensors, np.asfortranarray(snapshots[:5000])
    )
    compare_selection(compare_speed, "5,000 snapshots, every third row", model, sensors, snapshots[::3])
    compare_selection(compare_speed, "15,000 snapshots, ISPEC", *paper, criterion="ispec")
    coordinates = build_paper_plate()[2]
    compare_speed(
        "`select_modes`",
        "15,000 modal coordinates",
        lambda: mc.select_modes(model, sensors, modal_coordinates=coordinates),
        {"NumPy, Gram form": lambda: select_modes_numpy(model, sensors, coordinates @ model.shapes.T)},
        check=make_label_check(0.99),
    )


@pytest.mark.parametrize(
    "size", [(1000, 2, 3, 20_000), (1000, 300, 200, 100), (5000, 100, 30, 2000), (1_000_000, 20, 10, 40)]
)
def test_other_sizes(compare_speed, size):
    model, sensors, coordinates = build_random_model(*size)
    snapshots = coordinates @ model.shapes.T + 1e-3 * np.random.default_rng(1).normal(size=size[0])
    compare_selection(
        compare_speed,
        "{:,} points, {} modes, {} sensors, {:,} snapshots".format(*size),
        model,
        sensors,
        snapshots,
    )


def test_ranking(compare_speed, paper):
    model, sensors, snapshots = paper
    readings = snapshots[:, sensors]

    def run_numpy():
        correlation = correlate_numpy(model.shapes[sensors], readings)
        return correlation, np.argsort(-np.abs(correlation), axis=1)[:, :7]

    def check(actual, expected):
        return make_tolerance_check(1e-9)(actual.correlation, expected[0])

    compare_speed(
        "`rank_modes`",
        "15,000 frames",
        lambda: rank_modes(model, sensors, readings),
        {"NumPy": run_numpy},
        check=check,
    )
