import numpy as np
import pytest
import scipy.fft
import scipy.signal
from numpy.lib.stride_tricks import sliding_window_view

import modalcore as mc
from benchmarks.limits import format_limit_fraction
from benchmarks.scaling import measure_growth, measure_thread_speedup
from modalcore.condition import KW51_FREQUENCIES, FeatureRecipe
from modalcore.spectra import WelchAccumulator

FS = 25600 / 31
N_SAMPLES = 247_742
SEGMENT = 16_384
BINS = np.rint(np.array(KW51_FREQUENCIES) * SEGMENT / FS).astype(int)
RECORD = "12 x 247,742, segment 16,384"


def make_signals(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def assert_close(actual, expected):
    np.testing.assert_allclose(
        actual, expected, rtol=1e-9 if actual.dtype == expected.dtype == float else 2e-2, atol=1e-16
    )


def compute_scipy_welch(x, nperseg, **options):
    with scipy.fft.set_workers(-1):
        return scipy.signal.welch(x, FS, nperseg=nperseg, **options)[1]


def window_segments(x, window):
    segments = sliding_window_view(x, len(window), axis=-1)[..., :: len(window) - len(window) // 2, :]
    windowed = segments - segments.mean(axis=-1, keepdims=True)
    windowed *= window
    return windowed


def build_batched_fft(x, nperseg, bins=slice(None)):
    """Return an FFT baseline. The window is made outside the timing."""
    window = scipy.signal.get_window("hann", nperseg).astype(np.result_type(x, np.float32))
    scale = np.full(nperseg // 2 + 1, 2 / (FS * np.sum(window**2)))
    scale[0] /= 2
    if nperseg % 2 == 0:
        scale[-1] /= 2

    def compute_psd():
        spectra = scipy.fft.rfft(window_segments(x, window), workers=-1)[..., bins]
        return (spectra.real**2 + spectra.imag**2).mean(axis=-2) * scale[bins]

    return compute_psd


def build_matrix_product(x, nperseg, frequencies):
    """Return a baseline for frequencies between bins. The basis is made outside the timing."""
    window = scipy.signal.get_window("hann", nperseg)
    phases = 2 * np.pi * np.outer(np.arange(nperseg), frequencies) / FS
    basis = np.hstack([np.cos(phases), np.sin(phases)])

    def compute_psd():
        power = np.square(window_segments(x, window).reshape(-1, nperseg) @ basis)
        power = power.reshape(len(x), -1, 2, len(frequencies)).sum(axis=2).mean(axis=1)
        return power * 2 / (FS * np.sum(window**2))

    return compute_psd


@pytest.mark.headline
def test_headline(compare_speed, record_metric):
    x = make_signals(12, N_SAMPLES)
    frequencies = BINS * FS / SEGMENT

    def run_welch_at(x=x):
        return mc.welch_at(x, FS, frequencies, nperseg=SEGMENT)

    def run_welch(x=x):
        return mc.welch(x, FS, nperseg=SEGMENT)[1]

    case = f"{RECORD}, 14 frequencies"
    peer = {"scipy.signal.welch": lambda: compute_scipy_welch(x, SEGMENT)[:, BINS]}
    seconds = compare_speed("`welch_at`", case, run_welch_at, peer, check=assert_close, target=10)
    compare_speed(
        "`welch_at`",
        case,
        run_welch_at,
        {"batched scipy.fft": build_batched_fft(x, SEGMENT, BINS)},
        check=assert_close,
        target=12,
    )
    compare_speed(
        "`welch`",
        RECORD,
        run_welch,
        {"scipy.signal.welch": lambda: compute_scipy_welch(x, SEGMENT)},
        check=assert_close,
        target=2.5,
    )

    n_segments = 12 * (N_SAMPLES // (SEGMENT // 2) - 1)
    record_metric(
        "`welch_at`, one record",
        format_limit_fraction(seconds, bytes_read=x.nbytes, flops=n_segments * SEGMENT * (2 * 14 + 5)),
    )
    longer = np.tile(x, 10)
    for name, call in (("welch_at", run_welch_at), ("welch", run_welch)):
        record_metric(
            f"`{name}`, ten times the samples", *measure_growth(call, lambda call=call: call(longer))
        )
        record_metric(
            f"`{name}`, two threads against one",
            *measure_thread_speedup(lambda call=call: call(longer), repeat=2),
        )


@pytest.mark.parametrize(
    ("case", "make_input", "nperseg"),
    [
        ("one signal of 2,048", lambda: make_signals(2048), 256),
        ("100 signals of 4,096", lambda: make_signals(100, 4096), 1024),
        ("20,000 signals of 128", lambda: make_signals(20_000, 128), 64),
        ("one signal of 3,000,000", lambda: make_signals(3_000_000), 262_144),
        ("12 x 247,742", lambda: make_signals(12, N_SAMPLES), 1001),
        ("12 x 247,742, float32", lambda: make_signals(12, N_SAMPLES).astype(np.float32), SEGMENT),
        ("12 x 247,742, Fortran order", lambda: make_signals(N_SAMPLES, 12).T, SEGMENT),
        ("12 x 123,871, strided", lambda: make_signals(12, N_SAMPLES)[:, ::2], SEGMENT),
    ],
)
def test_sweep(compare_speed, case, make_input, nperseg):
    x = make_input()
    bins = np.arange(3, 31, 2)
    case = f"{case}, segment {nperseg:,}"
    frequencies = bins * FS / nperseg
    peers = {
        "scipy.signal.welch": lambda: compute_scipy_welch(x, nperseg),
        "batched scipy.fft": build_batched_fft(x, nperseg),
    }
    compare_speed("`welch`", case, lambda: mc.welch(x, FS, nperseg=nperseg)[1], peers, check=assert_close)
    peers = {"batched scipy.fft": build_batched_fft(x, nperseg, bins)}
    compare_speed(
        "`welch_at`",
        case,
        lambda: mc.welch_at(x, FS, frequencies, nperseg=nperseg),
        peers,
        check=assert_close,
    )


@pytest.mark.parametrize("n_frequencies", [1, 100, 1000])
def test_frequencies_between_bins(compare_speed, n_frequencies):
    x = make_signals(12, N_SAMPLES)
    frequencies = np.linspace(0.5, 7, n_frequencies)
    compare_speed(
        "`welch_at`",
        f"{RECORD}, {n_frequencies:,} between bins",
        lambda: mc.welch_at(x, FS, frequencies, nperseg=SEGMENT),
        {"NumPy product": build_matrix_product(x, SEGMENT, frequencies)},
        check=assert_close,
    )


@pytest.mark.parametrize("options", [{"average": "median"}, {"detrend": "linear"}], ids=str)
def test_other_options(compare_speed, options):
    x = make_signals(12, 50_000)
    compare_speed(
        "`welch`",
        f"12 x 50,000, {' '.join(*options.items())}",
        lambda: mc.welch(x, FS, nperseg=1024, **options)[1],
        {"scipy.signal.welch": lambda: compute_scipy_welch(x, 1024, **options)},
        check=assert_close,
    )


def test_features_and_streams(compare_speed):
    x = make_signals(12, N_SAMPLES)
    recipe = FeatureRecipe(KW51_FREQUENCIES)
    product = build_matrix_product(x, round(recipe.segment_seconds * FS), recipe.frequencies)
    peer = {"NumPy product": lambda: np.log10(product())}
    compare_speed(
        "`FeatureRecipe.extract`",
        "one KW51 record",
        lambda: recipe.extract(x, FS).values,
        peer,
        check=assert_close,
    )

    blocks = np.array_split(x, 300, axis=1)

    def run_stream():
        accumulator = WelchAccumulator(FS, BINS * FS / SEGMENT, nperseg=SEGMENT)
        for block in blocks:
            accumulator.update(block)
        return accumulator.psd

    peer = {
        "concatenate, batched scipy.fft": lambda: build_batched_fft(
            np.concatenate(blocks, axis=1), SEGMENT, BINS
        )()
    }
    compare_speed("`WelchAccumulator`", f"{RECORD}, blocks of 1 s", run_stream, peer, check=assert_close)
