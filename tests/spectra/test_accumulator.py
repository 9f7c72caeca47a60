import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import modalcore as mc
from modalcore.spectra import WelchAccumulator


@given(
    split_indices=st.lists(st.integers(0, 1500), max_size=25),
    nperseg=st.sampled_from([2, 64, 65, 700]),
    overlap=st.sampled_from([0, 0.5, 0.9]),
    frequencies=st.sampled_from([None, [0.7, 3.1]]),
)
def test_any_block_sizes_equal_the_batch_result(split_indices, nperseg, overlap, frequencies):
    x = np.random.default_rng(0).normal(size=(2, 1500))
    x[1, 20] = np.nan
    options = {"nperseg": nperseg, "noverlap": int(overlap * nperseg), "gaps": "skip"}
    accumulator = WelchAccumulator(10, frequencies, **options)
    for block in np.split(x, sorted(split_indices), axis=1):
        accumulator.update(block)
    expected = (
        mc.welch(x, 10, **options)[1] if frequencies is None else mc.welch_at(x, 10, frequencies, **options)
    )
    assert_allclose(accumulator.psd, expected, rtol=1e-12)


def test_gaps_are_counted(rng):
    x = rng.normal(size=(3, 1000))
    x[1, 420] = np.nan
    x[2] = np.nan
    accumulator = WelchAccumulator(10, nperseg=100, gaps="skip").update(x)
    assert accumulator.n_used.tolist() == [19, 17, 0]
    assert accumulator.n_skipped.tolist() == [0, 2, 19]
    assert np.isnan(accumulator.psd).all(axis=1).tolist() == [False, False, True]


def test_reset_and_invalid_use(rng):
    x = rng.normal(size=300)
    accumulator = WelchAccumulator(10, nperseg=100).update(np.ones((2, 60)))
    with pytest.raises(mc.InputError, match="60 samples, fewer than one segment"):
        _ = accumulator.psd
    with pytest.raises(mc.InputError, match=r"block must have shape \(2, n_samples\)"):
        accumulator.update(x)
    accumulator.reset()
    assert_allclose(accumulator.update(x).psd, mc.welch(x, 10, nperseg=100)[1], rtol=1e-12)


def test_assignment_raises(rng):
    accumulator = WelchAccumulator(10, nperseg=100).update(rng.normal(size=(2, 300)))
    for name in ("fs", "nperseg", "frequencies", "psd"):
        with pytest.raises(AttributeError, match=name):
            setattr(accumulator, name, 1)
    for name in ("frequencies", "psd", "n_used", "n_skipped"):
        with pytest.raises(ValueError, match="read-only"):
            getattr(accumulator, name)[0] = 0
