import tracemalloc

import numpy as np
import pytest
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import modalcore as mc
from tests.reference import spectra as reference


def assert_equals_scipy(x, fs, **options):
    expected_frequencies, expected = scipy.signal.welch(np.asarray(x) * np.float64(1), fs, **options)
    frequencies, psd = mc.welch(x, fs, **options)
    # Detrending leaves only rounding in the 0 Hz bin of a flat window.
    absolute_tolerance = 1e-20 * max(expected.max(), np.abs(x).max() ** 2 / fs)
    assert_allclose(frequencies, expected_frequencies, rtol=1e-14)
    assert_allclose(psd, expected, rtol=1e-9, atol=absolute_tolerance)
    if not {"nfft", "return_onesided"} & set(options) and not callable(options.get("detrend")):
        assert_allclose(
            mc.welch_at(x, fs, frequencies, **options), expected, rtol=1e-9, atol=absolute_tolerance
        )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"nperseg": 64},
        {"nperseg": 65},
        {"nperseg": 3001},
        {"nperseg": 100, "noverlap": 0},
        {"nperseg": 100, "noverlap": 99},
        {"nperseg": 100, "nfft": 129},
        {"nperseg": 128, "detrend": "linear"},
        {"nperseg": 128, "detrend": False},
        {"nperseg": 128, "detrend": lambda segment: segment - 2.0},
        {"nperseg": 128, "scaling": "spectrum", "window": ("kaiser", 8.0)},
        {"nperseg": 128, "average": "median"},
        {"nperseg": 130, "average": "median"},
        {"nperseg": 64, "return_onesided": False},
        {"nperseg": 65, "return_onesided": False},
        {"window": np.linspace(1, 2, 50)},
    ],
    ids=lambda options: ",".join(options) or "defaults",
)
def test_options_match_scipy(rng, options):
    assert_equals_scipy(rng.normal(3, 1, (2, 3, 3001)) + np.linspace(0, 5, 3001), 51.2, **options)


@given(st.data())
def test_any_segmentation_matches_scipy(data):
    n_samples = data.draw(st.integers(1, 2500))
    nperseg = data.draw(st.integers(1, n_samples))
    options = {
        "nperseg": nperseg,
        "noverlap": data.draw(
            st.integers(0, min(nperseg - 1, nperseg - n_samples // 50) if nperseg > 50 else 0)
        ),
        "detrend": data.draw(st.sampled_from(["constant", "linear", False])),
        "window": data.draw(st.sampled_from(["hann", "boxcar"])),
    }
    assert_equals_scipy(np.random.default_rng(n_samples).normal(size=(2, n_samples)), 7.0, **options)


@pytest.mark.parametrize("nperseg", [5, 64, 1000, 2048, 4099])
def test_between_bins_matches_the_definition(rng, nperseg):
    x = rng.normal(size=9000)
    frequencies = [0, 50, *rng.uniform(0, 50, 5)]
    expected = reference.welch_at(x, 100, frequencies, nperseg)
    assert_allclose(mc.welch_at(x, 100, frequencies, nperseg=nperseg), expected, rtol=1e-9)


def test_weak_bins_beside_a_strong_tone_match_scipy(rng):
    x = np.sin(0.9 * np.arange(70_000)) + 1e-5 * rng.normal(size=70_000)
    frequencies, expected = scipy.signal.welch(x, 1.0, nperseg=16384)
    assert_allclose(mc.welch_at(x, 1.0, frequencies[::400], nperseg=16384), expected[::400], rtol=1e-9)


@pytest.mark.parametrize(
    "view",
    [
        np.asfortranarray,
        lambda x: x[::-1, :, ::-2],
        lambda x: x.swapaxes(0, 1)[::2, :, 7:],
        lambda x: np.broadcast_to(x[0], x.shape),
        lambda x: x.astype(">f8"),
        lambda x: x.tolist(),
        lambda x: np.rec.fromarrays([x.astype("i1"), x])["f1"],
    ],
)
def test_every_layout(rng, view):
    assert_equals_scipy(view(rng.normal(size=(2, 3, 700))), 10.0, nperseg=64)


def test_axis_and_complex_signals(rng):
    x = rng.normal(size=(3, 500, 2))
    assert_equals_scipy(x, 10.0, nperseg=64, axis=1)
    assert_equals_scipy(x + 1j * x[::-1], 10.0, nperseg=64, axis=1, return_onesided=False)


@pytest.mark.parametrize("nperseg", [64, 65])
def test_parseval(rng, nperseg):
    x = rng.normal(1, 1, 4 * nperseg) + (-1) ** np.arange(4 * nperseg)
    options = {"nperseg": nperseg, "window": "boxcar", "noverlap": 0, "detrend": False}
    frequencies, psd = mc.welch(x, 8.0, **options)
    assert psd.sum() * 8 / nperseg == pytest.approx(np.mean(x**2), rel=1e-12)
    assert mc.welch_at(x, 8.0, frequencies, **options).sum() * 8 / nperseg == pytest.approx(
        np.mean(x**2), rel=1e-12
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
def test_weak_tone_on_large_offset_stays_accurate(dtype):
    tone = np.sin(2 * np.pi * 0.51 * np.arange(60_000) / 100)
    x = (np.rint(32000 + 3 * tone) if dtype == np.int16 else 9.81 + 1e-4 * tone).astype(dtype)
    frequencies, psd = mc.welch(x, 100, nperseg=10_000)
    assert frequencies[psd.argmax()] == pytest.approx(0.51)
    assert psd.dtype == (np.float32 if dtype == np.float32 else np.float64)
    expected = reference.welch_at(x.astype(float) - float(x[0]), 100, [0.51], 10_000)
    for actual in (psd.max(), mc.welch_at(x, 100, [0.51], nperseg=10_000)):
        assert_allclose(actual, expected, rtol=1e-7 if dtype == np.float32 else 1e-11)


@pytest.mark.parametrize("average", ["mean", "median"])
@pytest.mark.parametrize("frequencies", [None, [1.0, 2.5]])
def test_invalid_channels_do_not_affect_others(rng, frequencies, average):
    def estimate_psd(x, **options):
        options |= {"nperseg": 100, "average": average}
        return (
            mc.welch(x, 10, **options)[1]
            if frequencies is None
            else mc.welch_at(x, 10, frequencies, **options)
        )

    x = rng.normal(size=(7, 1000))
    clean = estimate_psd(x)
    without_start = estimate_psd(x[:, 50:])
    x[1, 3] = np.nan
    x[2] = np.nan
    x[3] = 0
    x[4] = 9.81
    x[5, 0] = np.inf
    psd = estimate_psd(x)
    skipped_psd = estimate_psd(x, gaps="skip")
    assert_array_equal(psd[[0, 6]], clean[[0, 6]])
    assert np.isnan(psd[[1, 2, 5]]).all()
    assert (psd[3:5] == 0).all()
    assert_allclose(skipped_psd[[1, 5]], without_start[[1, 5]], rtol=1e-12)
    assert np.isnan(skipped_psd[2]).all()


def test_error_names_the_short_record(rng):
    with pytest.raises(mc.InputError, match="has 100 samples, fewer than one segment of nperseg=256"):
        mc.welch(rng.normal(size=100), 1.0)
    records = [rng.normal(size=n) for n in (300, 700, 100)]
    with pytest.raises(mc.InputError, match="record 2 of x has 100 samples"):
        mc.welch_at(records, 1.0, [0.1], nperseg=256)
    assert_array_equal(mc.welch(records[:2])[1], [mc.welch(record)[1] for record in records[:2]])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("fs", 0),
        ("fs", np.nan),
        ("frequencies", [6.0]),
        ("frequencies", [np.nan]),
        ("frequencies", [[1.0]]),
        ("nperseg", 0),
        ("nperseg", 2.5),
        ("nperseg", 10**12),
        ("noverlap", 64),
        ("window", "unknown"),
        ("window", np.ones(3)),
        ("window", np.zeros(64)),
        ("detrend", "cubic"),
        ("scaling", "power"),
        ("average", "mode"),
        ("gaps", "fill"),
        ("axis", 2),
        ("x", 3.0),
        ("x", np.ones(100, complex)),
        ("out", np.empty(2)),
    ],
)
def test_errors_name_the_invalid_argument(name, value):
    with pytest.raises(mc.InputError, match=name):
        mc.welch_at(**{"x": np.ones(100), "fs": 10, "frequencies": [1.0], "nperseg": 64, name: value})


@pytest.mark.parametrize("value", [True, 1j])
def test_copy_beyond_memory_is_refused(value):
    with pytest.raises(mc.InputError, match="would need"):
        mc.welch(np.broadcast_to(value, 10**12))


def test_empty_batches_and_out(rng):
    assert mc.welch(np.empty((0, 300)))[1].shape == (0, 129)
    assert mc.welch_at(np.ones((2, 300)), 1, []).shape == (2, 0)
    x = rng.normal(size=(2, 300))
    out = np.empty((2, 1))
    assert mc.welch_at(x, 1, [0.25], out=out) is out
    assert_allclose(out[:, 0], mc.welch(x)[1][:, 64], rtol=1e-12)


def test_mutating_a_result_or_argument_does_not_affect_later_calls(rng):
    x = rng.normal(size=300)
    frequencies = np.array([0.1])
    mc.welch(x)[0][:] = -1
    assert mc.welch(x)[0][0] == 0
    before = mc.welch_at(x, 1, frequencies)
    frequencies[0] = 0.2
    assert_array_equal(mc.welch_at(x, 1, [0.1]), before)


def test_result_is_independent_of_thread_count(rng, monkeypatch):
    x = rng.normal(size=(3, 200_000))
    results = []
    for n_threads in "12":
        monkeypatch.setenv("NUMBA_NUM_THREADS", n_threads)
        results.append(np.hstack([mc.welch(x, nperseg=1000)[1], mc.welch_at(x, 1, [0.1, 0.2], nperseg=1000)]))
    assert_array_equal(*results)


def test_large_batches_match_their_rows(rng):
    x = rng.normal(size=(2, 5000, 512))
    assert_allclose(mc.welch(x, nperseg=512)[1][1, -3:], mc.welch(x[1, -3:], nperseg=512)[1], rtol=1e-13)


def test_workspace_does_not_grow_with_the_record(rng):
    x = rng.standard_normal((6_000_000, 2), dtype=np.float32).T
    for call in (lambda x: mc.welch(x, nperseg=1024), lambda x: mc.welch_at(x, 1, [0.1], nperseg=1024)):
        call(x[:, :2000])
        tracemalloc.start()
        call(x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 8e6
