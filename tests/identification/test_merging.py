from dataclasses import replace

import numpy as np
import pytest

import modalcore as mc
from modalcore.identification import merge_setups
from modalcore.modal import IdentifiedModes
from tests.reference.identification import simulate_record

FREQUENCIES = np.array([2.0, 5.0, 5.1])
SHAPES = np.sin(np.pi * np.outer(np.linspace(0.13, 0.9, 8), [1, 2, 3]))
SETUPS = ([1, 5, 0, 2], [1, 5, 3, 4], [5, 1, 6, 7])


def measure_setups(rng, noise=0.01, drift=0.0, setups=SETUPS):
    results = []
    for rows in setups:
        factors = rng.uniform(0.5, 2, 3) * np.exp(2j * np.pi * rng.random(3))
        errors = noise * rng.normal(size=(len(rows), 3, 2)) @ [1, 1j] / np.sqrt(2)
        results.append(
            IdentifiedModes(
                "setup",
                FREQUENCIES * (1 + drift * rng.normal()) + 0.002 * rng.normal(size=3),
                (SHAPES[rows] + errors) * factors,
                damping_ratios=0.02 + 0.001 * rng.normal(size=3),
                frequency_std=np.full(3, 0.002),
                damping_std=np.full(3, 0.001),
                shape_std=np.full((len(rows), 3), noise) * np.abs(factors),
                channels=tuple(map(str, rows)),
            )
        )
    return results


def get_expected_shapes(merged):
    shapes = SHAPES[list(map(int, merged.channels))]
    return shapes / shapes[np.nan_to_num(np.abs(merged.shapes)).argmax(axis=0), range(3)]


@pytest.mark.parametrize(
    "setups", [SETUPS, ([0, 1, 2, 3], [2, 3, 4, 5], [4, 5, 6, 7])], ids=["fixed", "chain"]
)
def test_exact_shapes_are_recovered_at_any_scale_and_phase(setups):
    merged = merge_setups(measure_setups(np.random.default_rng(0), noise=0, setups=setups))
    np.testing.assert_allclose(merged.shapes, get_expected_shapes(merged), atol=1e-12)


@pytest.mark.parametrize("drift", [0, 0.003])
def test_standard_deviations_match_monte_carlo(drift):
    rng = np.random.default_rng(1)
    results = [merge_setups(measure_setups(rng, drift=drift)) for _ in range(150)]

    def compute_ratio(errors, stds):
        return np.sqrt(np.mean(np.square(errors), axis=0) / np.mean(np.square(stds), axis=0))

    errors = np.abs([m.shapes - get_expected_shapes(m) for m in results])
    stds = np.array([m.shape_std for m in results])
    is_free = (stds > 1e-9).mean(axis=0) > 0.5  # the largest entry is 1 by definition
    np.testing.assert_allclose(compute_ratio(errors[:, is_free], stds[:, is_free]), 1, atol=0.2)
    ratios = compute_ratio([m.frequencies - FREQUENCIES for m in results], [m.frequency_std for m in results])
    np.testing.assert_allclose(ratios, 1, atol=0.3)
    ratios = compute_ratio([m.damping_ratios - 0.02 for m in results], [m.damping_std for m in results])
    np.testing.assert_allclose(ratios, 1, atol=0.3)


def test_absent_mode_leaves_nan_and_spurious_mode_is_dropped():
    setups = measure_setups(np.random.default_rng(2))
    setups[0] = replace(setups[0], frequencies=np.array([9.0, 5.0, 5.1]))
    merged = merge_setups(setups)
    np.testing.assert_allclose(merged.frequencies, FREQUENCIES, atol=0.01)
    assert [merged.channels[row] for row in np.flatnonzero(np.isnan(merged.shapes[:, 0]))] == ["0", "2"]


def test_identified_setups_with_reference_indices():
    record = simulate_record(4, n_channels=8, n_modes=3, n_samples=36_000, max_frequency=36)
    rows = [[1, 4, 0, 2], [1, 4, 3, 5], [6, 7, 1, 4]]
    parts = np.split(record.signals, 3, axis=1)
    setups = [
        mc.identify_modes(gain * part[row], 100)
        for gain, part, row in zip([1, 30, 0.1], parts, rows, strict=True)
    ]
    with pytest.raises(mc.InputError, match="reference_channels="):
        merge_setups(setups)
    merged = merge_setups(setups, reference_channels=[[0, 1], [0, 1], [2, 3]])
    assert merged.channels == ("1", "2", "1.3", "1.4", "2.3", "2.4", "3.1", "3.2")
    assert mc.mac(merged.shapes, record.shapes[[1, 4, 0, 2, 3, 5, 6, 7]]).diagonal().min() > 0.995
    assert (np.abs(merged.frequencies - record.frequencies) < 4 * merged.frequency_std).all()


def test_bad_input_is_refused():
    first, second, _ = measure_setups(np.random.default_rng(0))
    with pytest.raises(mc.InputError, match="at least two"):
        merge_setups([first])
    with pytest.raises(mc.InputError, match=r"setups\[1\] shares no channel"):
        merge_setups([first, replace(second, channels=tuple("abcd"))])
    with pytest.raises(mc.InputError, match="reference_channels must hold indices from 0 to 3"):
        merge_setups([first, second], reference_channels=[4])
