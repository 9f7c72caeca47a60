import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import modalcore as mc
from modalcore.condition import k_medians, kmeans_baseline, principal_components
from modalcore.condition.moments import Moments
from tests.reference import condition as reference


@given(st.integers(4, 300), st.integers(1, 20), st.sampled_from([1e-12, 1.0]), st.sampled_from([0, 1e6]))
def test_fisher_ratio_matches_its_definition_in_any_units(row_count, feature_count, unit, offset):
    features = np.random.default_rng(row_count).normal(size=(row_count, feature_count))
    labels = np.where(np.arange(row_count) % 2, "after", "before")
    expected = reference.compute_fisher_ratio(features[::2], features[1::2])
    assert_allclose(mc.fisher_ratio((features + offset) * unit, labels), expected, rtol=1e-6, atol=1e-9)


@given(st.integers(8, 700), st.integers(1, 9), st.sampled_from([np.asarray, np.asfortranarray]))
def test_merged_moments_equal_moments_of_all_rows(row_count, feature_count, layout):
    rng = np.random.default_rng(row_count)
    is_second = np.arange(row_count) >= row_count / 4
    rows = layout(rng.normal(1e6, 1, (row_count, feature_count)))
    weights = rng.uniform(size=row_count)
    rows[-1] = np.nan
    weights[-1] = 0
    partial_moments = (
        Moments.of(layout(rows[part_slice]), is_second[part_slice], weights[part_slice])
        for part_slice in (slice(5), slice(5, None))
    )
    moments = Moments.merge(*partial_moments)
    for state in (0, 1):
        values, weight = (array[:-1][is_second[:-1] == state] for array in (rows, weights))
        mean = np.average(values, axis=0, weights=weight)
        assert_allclose(moments.totals[:, state, 0], [len(weight), weight.sum(), weight @ weight])
        assert_allclose(moments.mean[state], mean, rtol=1e-13)
        assert_allclose(moments.squares[state], weight @ (values - mean) ** 2, rtol=1e-7, atol=1e-12)
        assert_array_equal([moments.minimum[state], moments.maximum[state]], [values.min(0), values.max(0)])


def test_fisher_ratio_handles_constant_and_missing_features():
    ratios = mc.fisher_ratio(
        [[0.1, 0, 1, 0], [0.1, 0, np.nan, 2], [0.1, 1, 2, 4], [0.1, 1, 3, 6]], [0, 0, 1, 1]
    )
    assert_array_equal(ratios, [0, np.inf, np.nan, 4])


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 0, 0, 0], "exactly two states, got 1"),
        ([0, 1, 2, 2], "exactly two states, got 3"),
        ([0, 1, 1, np.nan], "a value for every row"),
        (["a", "b", None, "b"], "values of one type"),
        ([0, 1, 1, 1], "two rows or more"),
        ([0, 1, 1], r"shape \(4,\)"),
    ],
)
def test_fisher_ratio_rejects_invalid_labels(labels, message):
    with pytest.raises(mc.InputError, match=message):
        mc.fisher_ratio(np.eye(4), labels)


def test_matrix_larger_than_memory_is_rejected():
    features = np.broadcast_to(1.0, (10**12, 3))
    labels = np.broadcast_to(1, 10**12)
    for call in (mc.fisher_ratio, mc.compare_states, mc.NoveltyDetector().fit, kmeans_baseline):
        with pytest.raises(mc.InputError, match="features would need"):
            call(features, labels)


def test_principal_components_equal_covariance_eigenvectors(rng):
    features = rng.normal(size=(500, 5)) @ rng.normal(size=(5, 5))
    variances, vectors = np.linalg.eigh(np.cov(features.T))
    pca = principal_components(features + 1e7)
    assert_allclose(pca.explained, variances[::-1] / variances.sum(), rtol=1e-6)
    assert_allclose(abs(pca.scores), abs((features - features.mean(0)) @ vectors[:, :1:-1]), atol=1e-6)


@given(st.integers(4, 1200), st.integers(1, 6), st.integers(1, 4), st.booleans())
def test_k_medians_converges_to_fixed_point(row_count, feature_count, n_clusters, with_ties):
    points = np.random.default_rng(row_count).normal(size=(row_count, feature_count))
    points = np.rint(points) if with_ties else points
    clusters = k_medians(points, n_clusters, n_starts=2)
    labels, centres = reference.run_k_medians_step(points, clusters.centres)
    assert_array_equal(clusters.labels, labels)
    assert_allclose(clusters.centres, centres, rtol=1e-14)
    assert clusters.distance == pytest.approx(abs(points - centres[labels]).sum())


@pytest.mark.parametrize("sign", [1, -1])
def test_kmeans_baseline_clusters_features_of_highest_fisher_ratio(rng, sign):
    labels = np.arange(300) >= 100
    features = rng.normal(size=(300, 8)) * [100, 100, 100, 1, 1, 1, 1, 1]
    features[130:, 3:] += 6 * sign
    baseline = kmeans_baseline(features, labels)
    assert sorted(baseline.columns) == [3, 4, 5, 6, 7]
    assert baseline.confusion.tolist() == [[100, 0], [30, 170]]
    assert baseline.accuracy == 0.9
    assert_allclose(baseline.signatures[1, 0], np.median(features[100:130], axis=0))
    assert np.isnan(baseline.signatures[0, 1]).all()
