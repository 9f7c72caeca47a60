"""Sampling, Bayes risk, decision rules and searches, against NumPy and scikit-learn."""

import functools
import itertools
import time
import tomllib
import tracemalloc

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import RFE, f_classif, mutual_info_classif
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression

import modalcore as mc
from benchmarks import limits
from benchmarks.numpy_risk import NumpyStudy, fit_classifier, map_chunks, pair
from benchmarks.scaling import measure_growth, measure_min_time, measure_thread_speedup
from modalcore.risk import ModelError, Noise, Study
from modalcore.risk.mixture import Mixture, Whitening

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(scope="module")
def beam():
    """The cantilever with an exact model, as the peers assume. Its rules still check the sensors."""
    return mc.read_study(mc.io.example_study("cantilever")).replace(model_error=ModelError(0, 0, 0, 0))


@pytest.fixture(scope="module")
def bridge():
    return mc.read_study(mc.io.example_study("truss-bridge"))


def build_numpy_study_factory(study):
    """Return a factory of the NumPy peer for each layout, with its table of modes precomputed."""
    severities = np.linspace(*study.surrogate.severity_range, 1001)
    omega, shapes = study.surrogate(np.arange(study.surrogate.n_scenarios)[:, None], severities)
    table = np.concatenate([omega[:, :, None], shapes], axis=2)
    settings = tomllib.loads(study.files[0].read_text())
    return functools.partial(NumpyStudy, table, settings, missed_cost=study.compute_missed_cost)


@pytest.fixture(scope="module")
def peer(beam):
    return build_numpy_study_factory(beam)()


def assert_same_distribution(ours, theirs):
    """The two generators differ, so the means of the features must agree within their errors."""
    ours = ours.features[:, :-1]
    theirs = theirs[:, :-1]
    assert ours.shape == theirs.shape
    if len(ours) > 1:
        assert (
            abs(ours.mean(axis=0) - theirs.mean(axis=0)) <= 6 * ours.std(axis=0) / np.sqrt(len(ours)) + 1e-9
        ).all()


def assert_same_risk(ours, theirs):
    assert abs(ours.value - theirs[0]) < 4 * np.hypot(ours.std_error, theirs[1])


@pytest.mark.headline
def test_sample(compare_speed, record_metric, beam, peer):
    n = 1_000_000
    for _ in range(3):  # a virtual machine has slow page faults on first-touched memory
        beam.sample(n, seed=0)
        peer.sample(n)
    for case, name, chunk in (
        ("", "NumPy, vectorised", n),
        (", against chunks on threads", "NumPy, all cores", 8192),
    ):
        seconds = compare_speed(
            "`study.sample`",
            f"1,000,000 rows, cantilever{case}",
            lambda: beam.sample(n, seed=0),
            {name: lambda chunk=chunk: peer.sample(n, chunk)},
            check=assert_same_distribution,
            target=20,
        )
    out = beam.sample(n, seed=0)
    record_metric(
        "`study.sample`, 1,000,000 rows", limits.format_limit_fraction(seconds, bytes_written=104 * n)
    )
    record_metric(
        "`study.sample`, 10x the rows",
        *measure_growth(lambda: beam.sample(n, seed=0), lambda: beam.sample(10 * n, seed=0)),
    )
    record_metric(
        "`study.sample`, two threads against one",
        *measure_thread_speedup(lambda: beam.sample(n, seed=0, out=out)),
    )
    tracemalloc.start()
    beam.sample(n, seed=0)
    extra = tracemalloc.get_traced_memory()[1] / 1e6 - 104
    record_metric(
        "`study.sample`, memory beyond the output", f"{extra:.2f} MB", "a workspace, under 1 MB", extra < 1
    )
    tracemalloc.stop()


@pytest.mark.parametrize("case", ["1 row", "100 rows", "1 sensor", "bridge", "full covariance"])
def test_sample_sweep(compare_speed, beam, bridge, case):
    correlation = 0.3 + 0.7 * np.eye(20)
    covariance = correlation * np.outer(beam.get_layout().std, beam.get_layout().std)
    correlated_study = Study(
        beam.surrogate, prior=beam.prior, costs=beam.costs, noise=Noise("covariance", covariance=covariance)
    )
    study, n, sensors, label = {
        "1 row": (beam, 1, None, "1 row"),
        "100 rows": (beam, 100, None, "100 rows"),
        "1 sensor": (beam, 200_000, [3], "200,000 rows, 1 sensor"),
        "bridge": (bridge, 50_000, None, "50,000 rows, 20 sensors x 6 modes, Beta(2, 3)"),
        "full covariance": (correlated_study, 200_000, None, "200,000 rows, full covariance"),
    }[case]
    peer = (
        build_numpy_study_factory(beam)(correlation=correlation)
        if study is correlated_study
        else build_numpy_study_factory(study)(sensors)
    )
    peers = {"NumPy, all cores": lambda: peer.sample(n, 160_000 // peer.healthy.size)}
    compare_speed(
        "`study.sample`",
        label,
        lambda: study.sample(n, seed=0, sensors=sensors),
        peers,
        check=assert_same_distribution,
    )


@pytest.mark.headline
def test_bayes_risk(compare_speed, record_metric, beam, peer):
    n = 1_000_000

    def ours(n=n):
        return beam.bayes_risk(None, n_samples=n, seed=0)

    ours(1000)
    peer.bayes_risk(5000)
    peers = {"NumPy product + log-sum-exp, float32, all cores": lambda: peer.bayes_risk(n)}
    compare_speed(
        "`bayes_risk`",
        "1,000,000 samples, cantilever",
        ours,
        peers,
        check=assert_same_risk,
        target=35,
        once=True,
    )
    record_metric(
        "`bayes_risk`, 10x the samples", *measure_growth(lambda: ours(300_000), lambda: ours(3_000_000))
    )
    record_metric("`bayes_risk`, two threads against one", *measure_thread_speedup(ours))


def test_likelihood_kernel(record_metric):
    """All 640 components are near the rows, so that no shell is pruned."""
    rng = np.random.default_rng(0)
    mixture = Mixture(
        Whitening.from_std(20, 1.0), 0.5 * rng.standard_normal((640, 20)), np.full(640, 1 / 640)
    )
    rows = rng.standard_normal((100_000, 20))
    # A float32 multiply-add counts as half of a float64 one. An exponential takes about 12.
    limit_fraction = limits.format_limit_fraction(
        measure_min_time(lambda: mixture.compute_log_ratio(rows)), flops=len(rows) * 640 * (20 + 12)
    )
    record_metric("Likelihood kernel, 640 components x 20 dimensions", limit_fraction)


@pytest.mark.parametrize("case", ["100 samples", "1 sensor", "bridge"])
def test_bayes_risk_sweep(compare_speed, beam, bridge, case):
    study, n, sensors, label = {
        "100 samples": (beam, 100, None, "100 samples"),
        "1 sensor": (beam, 30_000, [3], "30,000 samples, 1 sensor"),
        "bridge": (bridge, 20_000, None, "20,000 samples, 20 sensors x 6 modes"),
    }[case]
    build_numpy_study = build_numpy_study_factory(study)
    peers = {"NumPy with its tables, all cores": lambda: build_numpy_study(sensors).bayes_risk(n)}
    compare_speed(
        "`bayes_risk`", label, lambda: study.bayes_risk(sensors, n_samples=n), peers, check=assert_same_risk
    )


def assert_same_posterior(ours, theirs):
    """Learned rules are trained on different samples, so they agree only roughly."""
    assert np.abs(ours - theirs).mean() < 0.04


@pytest.mark.parametrize(
    ("n", "form"), [(1, "float64"), (100, "float64"), (20_000, "float32, Fortran"), (20_000, "complex")]
)
def test_exact_rule(compare_speed, beam, peer, n, form):
    rule = beam.fit_rule()
    samples = beam.sample(n, seed=1, modes=True)
    assess = peer.build_exact_rule()
    omega = samples.omega
    shapes = {"complex": samples.shapes * (1 + 2j)}.get(form, samples.shapes)
    if "float32" in form:
        omega = np.asfortranarray(omega, np.float32)
        shapes = np.asfortranarray(shapes, np.float32)
    compare_speed(
        "Exact rule, `assess`",
        f"{n:,} x 4 x 4, {form}",
        lambda: rule.assess(omega, shapes).posterior,
        {"NumPy product + log-sum-exp": lambda: assess(omega, shapes)[0]},
        check=assert_same_posterior,
    )


@pytest.mark.parametrize("n", [1, 100, 10_000])
def test_diagnose(compare_speed, beam, peer, n):
    rule = beam.fit_rule()
    samples = beam.sample(n, seed=1, modes=True)
    diagnose = peer.make_diagnosis_function()
    compare_speed(
        "Exact rule, `diagnose`",
        f"{n:,} x 4 x 4",
        lambda: rule.diagnose(samples.omega, samples.shapes).severity_mean,
        {"NumPy product + softmax": lambda: diagnose(samples.omega, samples.shapes)[1][:, -1]},
        check=lambda ours, theirs: np.testing.assert_allclose(ours, theirs, atol=0.01),
    )


def test_pair(compare_speed, beam, peer):
    rule = beam.fit_rule()
    (omega, shapes) = beam.surrogate(8, 0.3)
    frequencies = omega[::-1] / (2 * np.pi)
    shapes = shapes[:, ::-1].copy()
    compare_speed(
        "`rule.pair`",
        "4 sensors x 4 modes",
        lambda: rule.pair(frequencies, shapes)[1],
        {"NumPy + `linear_sum_assignment`": lambda: pair(peer.healthy, 2 * np.pi * frequencies, shapes)[1:]},
        check=np.testing.assert_allclose,
    )


def test_fit_exact_rule(compare_speed, beam):
    build_numpy_study = build_numpy_study_factory(beam)
    samples = beam.sample(1000, seed=1, modes=True)
    measured = samples.omega, samples.shapes
    compare_speed(
        "`study.fit_rule`",
        '"exact"',
        beam.fit_rule,
        {"NumPy with its tables": lambda: build_numpy_study().build_exact_rule()},
        check=lambda ours, theirs: assert_same_posterior(ours.posterior(*measured), theirs(*measured)[0]),
    )


@pytest.mark.parametrize("method", ["mixture", "knn", "kde", "logistic", "forest"])
def test_learned_rule(compare_speed, beam, peer, method):
    def fit():
        points, damaged, standardize = peer.build_training_set(10_000)
        name, log_ratio = fit_classifier(method, points, damaged)
        return name, lambda samples: peer.compute_posterior(log_ratio(standardize(samples.modes)))

    rule = beam.fit_rule(method, n_samples=10_000)
    (name, posterior) = fit()
    for n in (1, 20_000):
        samples = beam.sample(n, seed=1, modes=True)
        compare_speed(
            f'"{method}" rule, `assess`',
            f"{n:,} x 4 x 4",
            lambda samples=samples: rule.assess(samples.omega, samples.shapes).posterior,
            {name: functools.partial(posterior, samples)},
            check=assert_same_posterior,
        )
    samples = beam.sample(1000, seed=1, modes=True)
    compare_speed(
        "`study.fit_rule`",
        f'"{method}", 10,000 samples',
        lambda: beam.fit_rule(method, n_samples=10_000),
        {f"NumPy's samples, {name}": fit},
        check=lambda ours, theirs: assert_same_posterior(
            ours.posterior(samples.omega, samples.shapes), theirs[1](samples)
        ),
    )


@pytest.mark.parametrize(("n", "n_slow"), [(1_000, 1_000), (500_000, 10_000)])
def test_rank_features(compare_speed, beam, n, n_slow):
    samples = beam.sample(n, seed=0)

    def run_scikit_learn():
        values = samples.features
        dummy = np.random.default_rng(0).standard_normal((n, 1))
        values = np.hstack([values[:, :4], np.sqrt(1 - values[:, 4:-1]), np.log(values[:, -1:]), dummy])
        x = values[:n_slow]
        y = samples.damaged[:n_slow]
        split = n_slow * 3 // 4
        x = (x - x.mean(axis=0)) / x.std(axis=0)
        logistic = functools.partial(LogisticRegression, solver="newton-cholesky")
        jobs = [
            lambda: mutual_info_classif(x, y, random_state=0),
            lambda: f_classif(values, samples.damaged)[0],
            lambda: LogisticRegression(solver="saga", l1_ratio=1, C=0.1, tol=3e-3, max_iter=1000).fit(x, y),
            lambda: logistic().fit(x, y),
            lambda: RandomForestClassifier(50, min_samples_leaf=20, max_samples=0.25).fit(x, y),
            lambda: permutation_importance(logistic().fit(x[:split], y[:split]), x[split:], y[split:]),
            lambda: RFE(logistic(), n_features_to_select=1).fit(x, y),
        ]
        return map_chunks(lambda job, _: jobs[job](), len(jobs), 1)

    def check(ours, theirs):
        np.testing.assert_allclose(ours.scores["mutual_information"], theirs[0], atol=1e-3)
        np.testing.assert_allclose(ours.scores["anova"], theirs[1], rtol=1e-6)

    compare_speed(
        "`rank_features`",
        f"{n:,} samples, {n_slow:,} for the slow methods",
        lambda: mc.risk.rank_features(samples, n_samples=n_slow),
        {"scikit-learn, all cores": run_scikit_learn},
        check=check,
    )


def test_select_features(compare_speed, beam, peer):
    n = 100_000

    def run_scikit_learn():
        """Forward selection by the realised cost, which needs no likelihood."""
        points, damaged, standardize = peer.build_training_set(20_000)
        selected = []
        totals = []

        def draw_test_set(seed):
            modes, scenario, _, weights = peer.draw(seed, n)
            return (
                standardize(modes),
                weights * np.where(scenario, 100, 50),
                weights * 10_000 * (scenario > 0),
            )

        def compute_mean_cost(log_ratio, columns, rows, if_alarm, if_silent):
            return np.where(log_ratio(rows[:, columns]) > np.log(0.5), if_alarm, if_silent).mean()

        def evaluate_column(index, _):
            columns = [*selected, remaining[index]]
            log_ratio = fit_classifier("logistic", points[:, columns], damaged)[1]
            return compute_mean_cost(log_ratio, columns, *validation_set), remaining[index], log_ratio

        validation_set = draw_test_set(1)
        evaluation_set = draw_test_set(2)
        while remaining := [column for column in range(10) if column not in selected]:
            _, column, log_ratio = min(map_chunks(evaluate_column, len(remaining), 1))
            selected.append(column)
            totals.append(compute_mean_cost(log_ratio, selected, *evaluation_set))
        return totals

    compare_speed(
        "`study.select_features`",
        f"10 features, {n:,} samples",
        lambda: beam.select_features(n_samples=n).totals,
        {"scikit-learn, all cores": run_scikit_learn},
        check=lambda ours, theirs: np.testing.assert_allclose(ours, theirs, rtol=0.1),
    )


@pytest.mark.parametrize("n", [100, 10_000])
def test_rank_layouts(compare_speed, beam, n):
    build_numpy_study = build_numpy_study_factory(beam)

    def run_numpy():
        all_layouts = (
            sensors for count in range(1, 5) for sensors in itertools.combinations(range(4), count)
        )
        return {sensors: build_numpy_study(sensors).bayes_risk(n) for sensors in all_layouts}

    def check(ours, theirs):
        for risk in ours.risks:
            assert_same_risk(risk, theirs.get(risk.sensors, (50.5, 1e-9)))

    peers = {"NumPy with its tables, all cores": run_numpy}
    compare_speed(
        "`study.rank_layouts`",
        f"16 layouts, {n:,} samples",
        lambda: beam.rank_layouts(n_samples=n),
        peers,
        check=check,
    )


def test_bridge_layouts(record_metric, bridge):
    bridge.bayes_risk([0], n_samples=100)
    start = time.perf_counter()
    ranking = mc.read_study(mc.io.example_study("truss-bridge")).rank_layouts()
    seconds = time.perf_counter() - start
    record_metric(
        f"Truss bridge: read the study and search {ranking.n_tried:,} layouts",
        f"{seconds:.0f} s",
        "under 300 s",
        seconds < 300,
    )
