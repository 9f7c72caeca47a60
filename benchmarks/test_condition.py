import time

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import norm
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.inspection import permutation_importance
from sklearn.mixture import GaussianMixture

import modalcore as mc
from benchmarks.limits import format_limit_fraction
from benchmarks.scaling import measure_growth, measure_thread_speedup, rate_growth
from modalcore.condition import k_medians, kmeans_baseline, mixture, principal_components
from tests.reference.condition import compute_fisher_ratio


def simulate_archive(row_count, feature_count=14):
    """Twelve channels to a record, with states that a forest tells apart 99% of the time, as in the paper."""
    rng = np.random.default_rng(0)
    groups = np.arange(row_count) // 12
    labels = groups > 0.477 * groups[-1]
    features = rng.normal(size=(row_count, feature_count)) + rng.normal(size=(row_count, 1))[groups]
    return features + np.outer(labels, np.linspace(-2.2, 2.2, feature_count)), labels, groups


def make_tolerance_check(tolerance):
    return lambda ours, theirs: np.testing.assert_allclose(ours, theirs, atol=tolerance)


def run_scikit_learn_study(features, labels, n_splits, *, n_jobs, importances):
    """Without importances it only fits, but for one forest that is scored as a check."""
    rng = np.random.default_rng(0)
    features = features.astype(np.float32)
    for seed in range(n_splits):
        train = rng.random(len(labels)) < 0.75
        forest = RandomForestClassifier(30, n_jobs=n_jobs, random_state=seed).fit(
            features[train], labels[train]
        )
        if importances:
            permutation_importance(forest, features[~train], labels[~train], n_repeats=1)
    return forest.score(features[~train], labels[~train])


@pytest.mark.headline
def test_compare_states(compare_speed, record_metric):
    features, labels, groups = simulate_archive(31_136)

    def run_study(n_splits, step=1, placebo=False):
        rows = slice(None, None, step)
        return mc.compare_states(
            features[rows], labels[rows], groups=groups[rows], n_splits=n_splits, placebo=placebo
        )

    run_study(4, step=50)
    compare_speed(
        "`compare_states`",
        "31,136 x 14, 100 splits with importances",
        lambda: run_study(100).median_accuracy,
        {
            "scikit-learn's fits alone": lambda: run_scikit_learn_study(
                features, labels, 100, n_jobs=-1, importances=False
            )
        },
        check=make_tolerance_check(0.005),
        target=12,
        once=True,
    )
    timestamps = [time.perf_counter()]
    for step, placebo in ((10, False), (1, False), (1, True)):
        run_study(4, step, placebo)
        timestamps.append(time.perf_counter())
    small_seconds, full_seconds, placebo_seconds = np.diff(timestamps)
    record_metric(
        "`compare_states`, the placebo on 31,136 x 14", f"{placebo_seconds - full_seconds:.1f} s more"
    )
    record_metric("`compare_states`, ten times the rows", *rate_growth(full_seconds / small_seconds))


@pytest.mark.parametrize(("row_count", "feature_count"), [(240, 14), (2400, 100)])
def test_small_studies(compare_speed, row_count, feature_count):
    features, labels, groups = simulate_archive(row_count, feature_count)
    compare_speed(
        "`compare_states`",
        f"{row_count:,} x {feature_count}, 4 splits",
        lambda: mc.compare_states(features, labels, groups=groups, n_splits=4, placebo=False).median_accuracy,
        {
            "scikit-learn with importances": lambda: run_scikit_learn_study(
                features, labels, 4, n_jobs=None, importances=True
            )
        },
        check=make_tolerance_check(0.15),
    )


def compute_numpy_fisher_ratio(features, labels):
    return compute_fisher_ratio(features[~labels], features[labels])


def run_numpy_k_medians(points):
    """The mean distance and the labels of the best of five starts."""
    rng = np.random.default_rng(0)
    results = []
    for _ in range(5):
        centres = points[rng.choice(len(points), 2, replace=False)]
        for _ in range(100):
            previous_centres = centres
            distances = cdist(points, centres, "cityblock")
            is_second = distances[:, 1] < distances[:, 0]
            centres = np.array([np.median(points[part], axis=0) for part in (~is_second, is_second)])
            if (centres == previous_centres).all():
                break
        results.append((distances.min(axis=1).mean(), is_second))
    return min(results, key=lambda result: result[0])


def run_numpy_kmeans_baseline(features, labels):
    predicted = run_numpy_k_medians(
        features[:, np.argsort(-compute_numpy_fisher_ratio(features, labels))[:5]]
    )[1]
    cells = 2 * labels + predicted
    signatures = [np.median(features[cells == cell], axis=0) for cell in np.unique(cells)]
    return max(np.mean(predicted == labels), np.mean(predicted != labels)), signatures


@pytest.mark.parametrize(
    ("case", "row_count", "feature_count", "layout"),
    [
        ("100 x 14", 100, 14, np.asarray),
        ("31,136 x 14", 31_136, 14, np.asarray),
        ("31,136 x 14, Fortran order", 31_136, 14, np.asfortranarray),
        ("311,360 x 14, float32", 311_360, 14, np.float32),
        ("3,000 x 300", 3000, 300, np.asarray),
    ],
)
def test_baselines(compare_speed, case, row_count, feature_count, layout):
    features, labels, _ = simulate_archive(row_count, feature_count)
    features = layout(features)
    peer = {"NumPy": lambda: compute_numpy_fisher_ratio(features, labels)}
    compare_speed(
        "`fisher_ratio`",
        case,
        lambda: mc.fisher_ratio(features, labels),
        peer,
        check=make_tolerance_check(0.01),
    )
    compare_speed(
        "`principal_components`",
        case,
        lambda: abs(principal_components(features).scores),
        {"scikit-learn": lambda: abs(PCA().fit_transform(features)[:, :3])},
        check=lambda ours, theirs: make_tolerance_check(0.01)(ours[:, :2], theirs[:, :2]),
    )
    if layout is np.asarray:
        points = features[:, :5]
        peer = {"SciPy and NumPy": lambda: run_numpy_k_medians(points)[0]}
        compare_speed(
            "`k_medians`",
            f"{case}, 5 used",
            lambda: k_medians(points).distance / row_count,
            peer,
            check=make_tolerance_check(0.2),
        )
        peer = {"SciPy and NumPy": lambda: run_numpy_kmeans_baseline(features, labels)[0]}
        compare_speed(
            "`kmeans_baseline`",
            case,
            lambda: kmeans_baseline(features, labels).accuracy,
            peer,
            check=make_tolerance_check(0.05),
        )


@pytest.mark.parametrize("row_count", [1, 100, 100_000])
def test_classifier(compare_speed, row_count):
    features, labels, groups = simulate_archive(3000)
    classifier = mc.compare_states(features, labels, groups=groups, n_splits=4, placebo=False).classifier
    forest = RandomForestClassifier(30, n_jobs=-1 if row_count > 100 else None).fit(features, labels)
    rows = np.resize(features, (row_count, 14))
    compare_speed(
        "`StateClassifier.predict_proba`",
        f"{row_count:,} rows",
        lambda: classifier.predict_proba(rows),
        {"scikit-learn": lambda: forest.predict_proba(rows)},
        check=lambda ours, theirs: make_tolerance_check(0.05)(abs(ours - theirs).mean(), 0),
    )


def simulate_regimes(row_count, feature_count):
    """Three well-separated Gaussians, so that any fit finds the same mixture."""
    rng = np.random.default_rng(0)
    return (
        rng.normal(size=(row_count, feature_count))
        + 12 * np.eye(3, feature_count)[rng.integers(3, size=row_count)]
    )


@pytest.mark.parametrize(("feature_count", "sizes"), [(4, (1, 100, 1_000_000)), (40, (50_000,))])
def test_novelty_scores(compare_speed, record_metric, feature_count, sizes):
    healthy = simulate_regimes(3000, feature_count)
    detector = mc.NoveltyDetector()
    peer = GaussianMixture(3, n_init=3, random_state=0).fit(healthy)
    detector.fit(healthy)
    log_scale = np.log(healthy.std(axis=0)).sum()
    for row_count in sizes:
        rows = simulate_regimes(row_count, feature_count)
        seconds = compare_speed(
            "`NoveltyDetector.assess`",
            f"{row_count:,} x {feature_count}",
            lambda rows=rows: detector.assess(rows).scores + log_scale,
            {"GaussianMixture.score_samples": lambda rows=rows: -peer.score_samples(rows)},
            check=lambda ours, theirs: make_tolerance_check(0.03)(np.mean(ours) / np.mean(theirs), 1),
        )
    if feature_count > 4:
        flops = len(rows) * detector.n_components * feature_count**2
        record_metric(
            f"`NoveltyDetector.assess`, {len(rows):,} x {feature_count}",
            format_limit_fraction(seconds, flops=flops),
        )
        record_metric(
            "`NoveltyDetector.assess`, ten times the rows",
            *measure_growth(lambda: detector.assess(rows[:5000]), lambda: detector.assess(rows)),
        )
        record_metric(
            "`NoveltyDetector.assess`, two threads against one",
            *measure_thread_speedup(lambda: detector.assess(rows)),
        )


def compute_conditional_scores(fitted, rows):
    """-log p(features | first column), by scikit-learn's joint density less the first column's own."""
    log_marginals = norm.logpdf(rows[:, :1], fitted.means_[:, 0], np.sqrt(fitted.covariances_[:, 0, 0]))
    return np.logaddexp.reduce(log_marginals + np.log(fitted.weights_), axis=1) - fitted.score_samples(rows)


def test_novelty_given_an_environment(compare_speed):
    healthy = simulate_regimes(1000, 5)
    detector = mc.NoveltyDetector().fit(healthy[:, 1:], healthy[:, 0])
    fitted = GaussianMixture(3, n_init=3, random_state=0).fit(healthy)
    log_scale = np.log(healthy[:, 1:].std(axis=0)).sum()
    for case, rows in (
        ("1 x 4", healthy[:1]),
        ("200,000 x 4, float32", np.float32(simulate_regimes(200_000, 5))),
    ):
        compare_speed(
            "`NoveltyDetector.assess`",
            f"{case}, strided, given a temperature",
            lambda rows=rows: detector.assess(rows[:, 1:], rows[:, 0]).scores + log_scale,
            {"GaussianMixture and SciPy": lambda rows=rows: compute_conditional_scores(fitted, rows)},
            check=lambda ours, theirs: make_tolerance_check(0.05)(np.mean(ours) / np.mean(theirs), 1),
        )


@pytest.mark.parametrize(("row_count", "variable_count"), [(3000, 0), (300, 1)])
def test_novelty_training(compare_speed, monkeypatch, row_count, variable_count):
    healthy = simulate_regimes(row_count, 4 + variable_count)

    def fit_threshold():
        return (
            mc.NoveltyDetector()
            .fit(healthy[:, variable_count:], healthy[:, 0] if variable_count else None)
            .threshold
        )

    def fit_scikit_learn_components(rows, variable_count, n_components, ridge, seed):
        fitted = GaussianMixture(n_components, reg_covar=ridge, random_state=seed).fit(rows)
        return fitted.weights_, fitted.means_, fitted.covariances_

    def fit_with_scikit_learn():
        with monkeypatch.context() as patch:
            patch.setattr(mixture, "_fit_components", fit_scikit_learn_components)
            return fit_threshold()

    peer = {"the same search with GaussianMixture.fit": fit_with_scikit_learn}
    case = f"{row_count:,} x 4, given a temperature" if variable_count else f"{row_count:,} x 4"
    compare_speed("`NoveltyDetector.fit`", case, fit_threshold, peer, check=make_tolerance_check(0.2))
