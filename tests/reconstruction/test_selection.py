import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import modalcore as mc
from modalcore.demos.plate import build_paper_experiment
from modalcore.reconstruction import rank_modes
from tests.reference import selection as reference


def assert_matches_reference(model, sensors, snapshots, *, curves=True):
    selection = mc.select_modes(model, sensors, snapshots, curves=True)
    for row, snapshot in enumerate(snapshots):
        order, *expected = reference.score_candidates(model.shapes, sensors, snapshot.astype(float))
        size = selection.labels[row].sum()
        *_, nrmse, score = expected
        assert score[size - 1] > score.max() - 1e-9
        assert set(np.flatnonzero(selection.labels[row])) == set(order[:size])
        assert selection.nrmse[row] == pytest.approx(nrmse[size - 1], rel=1e-5)
        for name, values in zip(
            ("correlation", "slope", "intercept", "nrmse", "score"), expected, strict=True
        ):
            if curves:
                np.testing.assert_allclose(getattr(selection.curves, name)[row], values, rtol=1e-5, atol=1e-7)
    return selection


@pytest.mark.slow
def test_paper_snapshots_match_reference():
    model, markers, coordinates = build_paper_experiment(15_000)
    selection = assert_matches_reference(model, markers[:7], coordinates @ model.shapes.T, curves=False)
    assert selection.kept.mean() == pytest.approx(0.23, abs=0.02)


def test_plate_matches_reference(plate, markers, snapshots):
    assert_matches_reference(plate, markers, snapshots[:70])
    assert_matches_reference(plate, markers, snapshots[:9].astype(np.float32))


@given(st.integers(20, 1100), st.integers(1, 20), st.integers(3, 17), st.integers(1, 6))
def test_random_sizes_match_reference(n_points, n_modes, n_sensors, n_snapshots):
    rng = np.random.default_rng([n_points, n_modes, n_sensors])
    model = mc.ModalModel(rng.normal(size=(n_points, n_modes)), None)
    assert_matches_reference(
        model, rng.permutation(n_points)[:n_sensors], rng.normal(size=(n_snapshots, n_points)) + 3
    )


def test_rank_deficient_subsets_use_minimum_norm(rng):
    shapes = rng.integers(-9, 9, size=(60, 6)).astype(float)
    shapes[:6, 1] = 0
    shapes[:6, 3] = 2 * shapes[:6, 0]
    shapes[:6, 4] = -shapes[:6, 0]  # zero and linearly dependent modes
    assert_matches_reference(mc.ModalModel(shapes, None), np.arange(6), rng.normal(size=(30, 60)))


def test_ispec_matches_reference(rng):
    shapes = np.linalg.qr(rng.normal(size=(80, 12)))[0]
    omega = np.arange(1.0, 13)
    snapshots = rng.normal(size=(60, 12)) / omega**1.7 @ shapes.T
    rescaled = mc.ModalModel(shapes * rng.uniform(0.1, 10, 12), omega)
    selection = mc.select_modes(rescaled, [3, 9, 20, 41], snapshots, criterion="ispec")
    assert set(selection.labels.sum(axis=1)) > {4}
    for labels, snapshot in zip(selection.labels, snapshots, strict=True):
        assert np.flatnonzero(labels).tolist() == reference.select_ispec_modes(shapes, omega, 4, snapshot)


def test_ranking_ties_and_constants():
    shapes = np.array([[1, 1, 1], [3, 1, 2], [1, 2, 3], [-2, -4, -6.0]]).T
    ranking = rank_modes(mc.ModalModel(shapes, None), [0, 1, 2], [[0.1, 0.2, 0.3], [0.1, 0.1, 0.1]])
    np.testing.assert_allclose(ranking.correlation, [[0, -0.5, 1, -1], [0, 0, 0, 0]], atol=1e-15)
    assert ranking.order.tolist() == [[2, 3, 1], [0, 1, 2]]


def test_single_mode_snapshot_selects_one_mode(plate):
    labels = mc.select_modes(plate, [30, 71, 115, 160, 228], plate.shapes.T[:4]).labels
    np.testing.assert_array_equal(labels, np.eye(4, 20))


@pytest.mark.parametrize("criterion", ["regression", "ispec"])
def test_unusable_snapshots_get_no_label(plate, markers, snapshots, criterion):
    rows = snapshots[:6].copy()
    rows[1] = 0
    rows[2, 200] = np.nan
    rows[3, markers[0]] = np.nan
    rows[4, -1] = np.inf
    selection = mc.select_modes(plate, markers, rows, criterion=criterion, max_nrmse=np.inf)
    assert selection.kept.tolist() == selection.labels.any(axis=1).tolist() == [1, 0, 0, 0, 0, 1]
    assert np.isnan(selection.nrmse[1:5]).all()
    assert mc.select_modes(plate, markers, rows[:0], criterion=criterion).labels.shape == (0, 20)


@pytest.mark.parametrize("criterion", ["regression", "ispec"])
def test_labels_are_invariant_to_scale_sign_and_layout(plate, markers, snapshots, criterion):
    expected = mc.select_modes(plate, markers, snapshots, criterion=criterion)
    coordinates = np.linalg.lstsq(plate.shapes, snapshots.T, rcond=None)[0].T
    forms = [{"snapshots": snapshots * factor} for factor in (1e-3, -1e-8)]
    for form in [*forms, {"snapshots": np.asfortranarray(snapshots)}, {"modal_coordinates": coordinates}]:
        selection = mc.select_modes(plate, markers, criterion=criterion, **form)
        np.testing.assert_array_equal(selection.labels, expected.labels)
        np.testing.assert_allclose(selection.nrmse, expected.nrmse, rtol=1e-5)


def test_memory_mapped_float32_is_not_copied(rng, tmp_path):
    model = mc.ModalModel(rng.normal(size=(4000, 5)), None)
    np.save(tmp_path / "snapshots.npy", rng.random((2500, 4000), np.float32))
    snapshots = np.load(tmp_path / "snapshots.npy", mmap_mode="r")
    mc.select_modes(model, [1, 2, 3], snapshots[:1])
    tracemalloc.start()
    mc.select_modes(model, [1, 2, 3], snapshots)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < snapshots.nbytes / 15


def test_invalid_arguments_raise(plate, markers, snapshots):
    for arguments, message in [
        ((plate, [0, 231], snapshots), "sensors must hold indices from 0 to 230, got 231"),
        ((plate, [], snapshots), "number of sensors"),
        ((plate, markers, snapshots.T), r"snapshots must have shape \(n_snapshots, 231\)"),
        ((plate, markers), "exactly one"),
        ((plate.shapes, markers, snapshots), "ModalModel"),
    ]:
        with pytest.raises(mc.InputError, match=message):
            mc.select_modes(*arguments)
    with pytest.raises(mc.InputError, match="omega=None"):
        mc.select_modes(mc.ModalModel(plate.shapes, None), markers, snapshots, criterion="ispec")
