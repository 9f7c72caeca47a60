"""Inputs are matched by name, no assignment is ignored, and overlapping buffers are refused."""

import copy
import dataclasses
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import modalcore as mc
from modalcore.reconstruction import estimate_noise, field_error, place_sensors, validate

NAMES = list("abcdefg")
TABLE_TYPES = {
    "DataFrame": lambda table: table,
    "Arrow": pa.Table.from_pandas,
    "mapping": lambda table: table.to_dict("list"),
    "structured": lambda table: table.to_records(index=False),
}


@pytest.fixture(scope="module")
def reconstructor(plate, markers, snapshots):
    return mc.Reconstructor(plate, markers, noise_std=0.02, sensor_names=NAMES).fit(snapshots[:200])


@pytest.fixture
def frames(snapshots, markers):
    return snapshots[300:305, markers].copy()


@pytest.mark.parametrize("table_type", TABLE_TYPES)
def test_tables_are_matched_by_name(reconstructor, frames, table_type):
    table = TABLE_TYPES[table_type](pd.DataFrame(frames, columns=NAMES)[NAMES[::-1]].assign(time=0.5))
    for method in (reconstructor.predict, reconstructor.predict_std, reconstructor.modal_coordinates):
        np.testing.assert_array_equal(method(table), method(frames))
    np.testing.assert_array_equal(reconstructor.check(table).p_value, reconstructor.check(frames).p_value)


@pytest.mark.parametrize("row_type", [pd.Series, dict])
def test_single_frame_is_matched_by_name(reconstructor, frames, row_type):
    row = row_type(dict(zip(NAMES[::-1], frames[0, ::-1], strict=True)))
    expected = reconstructor.predict(frames[0])
    np.testing.assert_array_equal(reconstructor.predict(row), expected)
    np.testing.assert_allclose(reconstructor.stream()(row, np.empty(231)), expected, atol=1e-10)


def test_name_mismatch_lists_the_names(reconstructor, frames):
    table = pd.DataFrame(frames, columns=[*NAMES[:6], "other"])
    with pytest.raises(mc.InputError, match=r"'g'.*'other'"):
        reconstructor.predict(table)
    with pytest.raises(mc.InputError, match=r"'g'.*'other'"):
        reconstructor.stream()(table.iloc[0], np.empty(231))


def test_unnamed_sensors_are_matched_by_node_or_position(plate, markers, frames):
    unnamed = mc.Reconstructor(plate, markers, noise_std=0.02).fit()
    expected = unnamed.predict(frames)
    by_node = pd.DataFrame(frames, columns=plate.node_ids[markers]).iloc[:, ::-1]
    np.testing.assert_array_equal(unnamed.predict(by_node), expected)
    np.testing.assert_array_equal(unnamed.predict(by_node.add_prefix("z_")), expected)
    np.testing.assert_array_equal(unnamed.predict(by_node.iloc[0]), expected[0])
    np.testing.assert_array_equal(unnamed.predict(pd.DataFrame(frames, columns=NAMES[::-1])), expected)


@pytest.mark.parametrize("row_type", [pd.Series, dict])
def test_per_sensor_settings_are_matched_by_name(plate, row_type):
    noise_std = row_type({"b": 0.2, "a": 0.1})
    named = mc.Reconstructor(
        plate, row_type({"b": 90, "a": 50}), noise_std=noise_std, sensor_names=["a", "b"]
    )
    assert named.sensors.tolist() == [50, 90]
    assert named.noise_std.tolist() == [0.1, 0.2]
    with pytest.raises(mc.InputError, match=r"noise_std .*'c'"):
        mc.Reconstructor(plate, [50, 90], noise_std=noise_std, sensor_names=["a", "c"])


def test_metrics_match_columns_by_name(rng):
    table = pd.DataFrame(rng.normal(size=(200, 2)) * [1, 10], columns=["a", "b"])
    reordered = table[["b", "a"]]
    assert field_error(table, reordered) == 0
    assert validate(table, reordered).rmse.tolist() == [0, 0]
    np.testing.assert_allclose(estimate_noise(reordered, sensor_names=["a", "b"]), estimate_noise(table))


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_assignments_raise(reconstructor, plate, clone):
    placement = place_sensors(plate, 3)
    for instance in (placement, clone(placement), clone(reconstructor)):
        with pytest.raises(ValueError, match="read-only"):
            instance.sensors[0] = 5
        with pytest.raises(AttributeError):
            instance.method = "fixed"
    for name in ("model", "sensors", "noise_std", "n_modes", "n_trees", "max_nrmse", "seed", "sensor_names"):
        with pytest.raises(AttributeError, match=f"{name} is read-only"):
            setattr(reconstructor, name, 1)
    with pytest.raises(ValueError, match="read-only"):
        reconstructor.noise_std[0] = 1


def test_expected_error_depends_only_on_the_placement(plate, snapshots):
    training = snapshots[:100].copy()
    expected = place_sensors(plate, 3, snapshots=training, noise_std=0.5).expected_error
    placement = place_sensors(plate, 3, snapshots=training, noise_std=0.5)
    training *= 100
    assert placement.expected_error == expected
    assert dataclasses.replace(placement, sensors=placement.sensors[:1]).expected_error > expected


def test_refit_discards_cached_tables(plate, markers, snapshots, frames):
    refitted = mc.Reconstructor(plate, markers, noise_std=0.02).fit()
    before = [refitted.predict_std(frames, points=points) for points in (None, [200])]
    refitted.fit(snapshots)
    expected = mc.Reconstructor(plate, markers, noise_std=0.02).fit(snapshots)
    for points, outdated in zip((None, [200]), before, strict=True):
        std = refitted.predict_std(frames, points=points)
        np.testing.assert_array_equal(std, expected.predict_std(frames, points=points))
        assert not np.allclose(std, outdated)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_overlapping_buffers_are_refused_before_any_write(reconstructor, dtype):
    step = reconstructor.stream()
    memory = np.ones(500, dtype)
    frame = memory[:7]
    out = memory[7:238]
    std = memory[238:469]
    for arguments in [
        (frame, out, out),
        (frame, out, memory[237:468]),
        (memory[1:8], out),
        (memory[237:244], out),
        (memory[243:236:-1], out),
        (out[:7], out, std),
        (std[:7], out, std),
    ]:
        with pytest.raises(mc.InputError, match="share memory"):
            step(*arguments)
    with pytest.raises(mc.InputError, match="share memory"):
        reconstructor.predict(out[:7], out=out)
    assert (memory == 1).all()
    expected = reconstructor.predict(np.ones(7))
    np.testing.assert_allclose(step(std[:7], out), expected, atol=1e-4)
    np.testing.assert_allclose(step(frame, out), expected, atol=1e-4)
    np.testing.assert_allclose(step(frame, out, std), expected, atol=1e-4)
