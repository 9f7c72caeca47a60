import tracemalloc

import numpy as np
import pytest

import modalcore as mc
from benchmarks.identification_peers import identify_with_koma, identify_with_pyoma2
from benchmarks.scaling import measure_growth, measure_min_time
from tests.reference.identification import SCENARIOS, match_modes, simulate_record


def make_frequency_check(record):
    """Return a check that both find nearly all true modes, at frequencies within 0.5% of each other."""

    def check_frequencies(ours, theirs):
        true_indices, indices = match_modes(record, theirs.frequencies, theirs.shapes)
        assert len(ours.frequencies) == len(record.frequencies) <= len(indices) + 2
        np.testing.assert_allclose(ours.frequencies[true_indices], theirs.frequencies[indices], rtol=5e-3)

    return check_frequencies


@pytest.fixture(scope="module")
def record():
    return simulate_record(0, **SCENARIOS["standard"])


@pytest.mark.headline
def test_against_koma(compare_speed, record):
    compare_speed(
        "`identify_modes`",
        "12 x 60,000, with uncertainty",
        lambda: mc.identify_modes(record.signals, record.fs),
        {"KOMA, without uncertainty": lambda: identify_with_koma(record.signals, record.fs)},
        check=make_frequency_check(record),
        target=15,
    )


@pytest.mark.headline
def test_against_pyoma2(compare_speed, record):
    mc.identify_modes(record.signals, record.fs)
    compare_speed(
        "`identify_modes`",
        "12 x 60,000, with uncertainty, one call",
        lambda: mc.identify_modes(record.signals, record.fs),
        {
            "pyOMA2 with `calc_unc`": lambda: identify_with_pyoma2(
                record.signals, record.fs, with_uncertainty=True
            )
        },
        check=make_frequency_check(record),
        target=1000,
        once=True,
    )


@pytest.mark.parametrize(("n_channels", "n_samples"), [(4, 10_000), (24, 200_000)])
def test_other_sizes(compare_speed, n_channels, n_samples):
    record = simulate_record(1, n_channels=n_channels, n_samples=n_samples, n_modes=4, max_frequency=30)
    compare_speed(
        "`identify_modes`",
        f"{n_channels} x {n_samples:,}",
        lambda: mc.identify_modes(record.signals, record.fs),
        {"KOMA, without uncertainty": lambda: identify_with_koma(record.signals, record.fs)},
        check=make_frequency_check(record),
    )


def test_growth(record_metric, record):
    long_record = simulate_record(0, n_samples=600_000)
    growth = measure_growth(
        lambda: mc.identify_modes(record.signals, 100), lambda: mc.identify_modes(long_record.signals, 100)
    )
    record_metric("`identify_modes`, ten times the samples", *growth)


def test_many_channels_for_hours(record_metric):
    signals = simulate_record(0, n_channels=200, n_modes=20, n_samples=720_000).signals
    seconds = measure_min_time(lambda: mc.identify_modes(signals, 100), repeat=1)
    tracemalloc.start()
    modes = mc.identify_modes(signals, 100)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(modes.frequencies) == 20
    measured = f"{seconds:.1f} s, {peak_bytes / 1e6:.0f} MB beside the input's {signals.nbytes / 1e6:,.0f} MB"
    record_metric("`identify_modes`, 200 channels for two hours at 100 Hz", measured)
