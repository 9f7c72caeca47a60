import dataclasses
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import modalcore as mc
from modalcore.condition import KW51_FREQUENCIES, FeatureRecipe
from tests.reference import spectra as reference


def test_rows_are_the_log_psd_of_each_window_and_channel(rng):
    signals = rng.normal(size=(2050, 2)).T
    rows = FeatureRecipe([3.0, 7.7], segment_seconds=2, window_seconds=10).extract(signals, 100)
    assert (rows.window.tolist(), rows.channel.tolist()) == ([0, 0, 1, 1], [0, 1, 0, 1])
    assert_allclose(rows.values[2], np.log10(reference.welch_at(signals[0, 1000:2000], 100, [3.0, 7.7], 200)))


def test_extract_reports_skipped_segments_and_channels(rng):
    signals = rng.normal(size=(6, 1000))
    recipe = FeatureRecipe([3.0, 7.7], segment_seconds=1)
    expected = recipe.extract(signals, 100)
    signals[1, 420] = np.nan
    signals[2] = np.nan
    signals[3] = 0
    signals[4] = 9.81
    signals[5, 500:] = 0
    rows = recipe.extract(signals, 100)
    assert rows.left_out == {2: "a gap in every segment", 3: "no signal", 4: "no signal"}
    assert (rows.channel.tolist(), rows.n_skipped.tolist()) == ([0, 1, 5], [0, 2, 9])
    assert (rows.values[0] == expected.values[0]).all()
    assert_allclose(rows.values[1], np.log10(reference.welch_at(signals[1], 100, [3.0, 7.7], 100)))
    assert_allclose(rows.values[2], np.log10(reference.welch_at(signals[5, :550], 100, [3.0, 7.7], 100)))


def test_default_segment_resolves_frequencies():
    assert FeatureRecipe(KW51_FREQUENCIES).segment_seconds == pytest.approx(2 / (2.580 - 2.451))
    assert FeatureRecipe.on_grid(0.05, 7).segment_seconds == pytest.approx(2 / 0.05)
    assert FeatureRecipe([40]).segment_seconds == pytest.approx(2.5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: FeatureRecipe(KW51_FREQUENCIES, 256 / 825.8), "cannot resolve .* 0.129 Hz .* 15.5 s"),
        (lambda: FeatureRecipe([1.0], window_seconds=1), "a window of 1 s cannot resolve"),
        (lambda: FeatureRecipe([1.0, 1.0]), "all different"),
        (lambda: FeatureRecipe([]), "number of frequencies"),
        (
            lambda: FeatureRecipe([10.0]).extract(np.ones(100), 100),
            "lasts 1 s, less than one segment of 10 s",
        ),
        (lambda: FeatureRecipe([60.0]).extract(np.ones(1000), 100), "half the sample rate"),
        (lambda: FeatureRecipe.at_peaks([np.zeros((2, 1000))], 100), "only gaps and constants"),
    ],
)
def test_recipe_rejects_invalid_input(call, message):
    with pytest.raises(mc.InputError, match=message):
        call()


def test_at_peaks_finds_most_prominent_tones(rng):
    time = np.arange(8000) / 100
    tones = sum(
        amplitude * np.sin(2 * np.pi * f * time) for f, amplitude in ((3.0, 1), (11.5, 2), (30.0, 0.5))
    )
    records = tones + rng.normal(size=(5, 4, 8000))
    records[0, 0] = np.nan
    assert FeatureRecipe.at_peaks(records, 100, 2).frequencies == pytest.approx((3.0, 11.5))
    assert FeatureRecipe.at_peaks(records, 100, 1, band=(20, 50)).frequencies == pytest.approx((30.0,))


def test_recipe_round_trips_through_json():
    recipe = FeatureRecipe.on_grid(0.05, 7, window_seconds=60)
    assert FeatureRecipe(**json.loads(json.dumps(dataclasses.asdict(recipe)))) == recipe
    assert len(set(recipe.columns)) == 100
