"""A risk study as an expert would write it in NumPy and scikit-learn. It does not import modalcore."""

import functools
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from threadpoolctl import ThreadpoolController

POOL = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
BEAM_MASS = np.array([[156, 22, 54, -13], [22, 4, 13, -3], [54, 13, 156, -22], [-13, -3, -22, 4]]) / 420
BEAM_STIFFNESS = np.array([[12, 6, -12, 6], [6, 4, -6, 2], [-12, -6, 12, -6], [6, 2, -6, 4]])
CONSTRAINED_DOFS = {"fixed": [0, 1, 2], "pinned": [0, 1], "roller": [1]}


@functools.cache
def get_blas_controller(has_scipy):
    """Finding the BLAS libraries takes milliseconds, so it is repeated only after SciPy loads its own."""
    return ThreadpoolController()


def map_chunks(function, n, size):
    """`function(first, count)` on chunks that fit the cache, on all cores, with one BLAS thread each."""
    if n <= size:
        return [function(0, n)]
    with get_blas_controller("scipy.linalg" in sys.modules).limit(limits=1):
        return list(POOL.map(lambda start: function(start, min(size, n - start)), range(0, n, size)))


class NumpyFrame:
    """Element matrices from the keys of a study's [structure], and their assembly."""

    def __init__(self, frame):
        nodes = np.array(frame["nodes"], float)
        elements = np.array(frame["elements"])
        spans = nodes[elements[:, 1]] - nodes[elements[:, 0]]
        lengths = np.hypot(*spans.T)
        axial = frame.get("axial_stiffness") or 0
        bending = frame.get("bending_stiffness", 0)
        axial_transform = np.zeros((len(spans), 2, 6))
        transverse_transform = np.zeros((len(spans), 4, 6))
        axial_transform[:, 0, :2] = axial_transform[:, 1, 3:5] = spans / lengths[:, None]
        transverse_transform[:, 0, :2] = transverse_transform[:, 2, 3:5] = axial_transform[:, 0, 1::-1] * [
            -1,
            1,
        ]
        transverse_transform[:, 1, 2] = transverse_transform[:, 3, 5] = lengths
        self.stiffness = (
            axial_transform.swapaxes(1, 2)
            @ [[1, -1], [-1, 1]]
            @ axial_transform
            * (axial / lengths)[:, None, None]
        )
        self.stiffness += (
            transverse_transform.swapaxes(1, 2)
            @ BEAM_STIFFNESS
            @ transverse_transform
            * (bending / lengths**3)[:, None, None]
        )
        bar = np.array([[2, 1], [1, 2]]) / 6
        masses = axial_transform.swapaxes(1, 2) @ bar @ axial_transform
        masses += (
            transverse_transform.swapaxes(1, 2)
            @ (BEAM_MASS if bending else np.kron(bar, [[1, 0], [0, 0]]))
            @ transverse_transform
        )
        free = np.tile([axial > 0, True, bending > 0], (len(nodes), 1))
        for node, kind in frame["supports"].items():
            free[int(node), CONSTRAINED_DOFS[kind]] = False
        self.size = free.sum()
        self.dofs = np.where(free, free.cumsum().reshape(-1, 3) - 1, -1)
        ends = self.dofs[elements].reshape(-1, 6)
        self.is_free_entry = (ends >= 0)[:, :, None] & (ends >= 0)[:, None]
        self.flat_indices = (ends[:, :, None] * self.size + ends[:, None])[self.is_free_entry]
        nodal_masses = np.zeros((len(nodes), 3))
        nodal_masses[:, 0] = nodal_masses[:, 1] = frame.get("node_mass", 0)
        nodal_masses[:, 2] = frame.get("rotary_inertia", 0)
        mass = self.assemble(masses * (frame.get("mass_per_length", 0) * lengths)[:, None, None])
        if isinstance(mass, np.ndarray):
            self.mass = mass + np.diag(nodal_masses[free])
        else:
            mass.setdiag(mass.diagonal() + nodal_masses[free])
            self.mass = mass

    def assemble(self, matrices):
        if self.size <= 250:
            return np.bincount(self.flat_indices, matrices[self.is_free_entry], self.size**2).reshape(
                self.size, -1
            )
        from scipy.sparse import csc_array

        return csc_array(
            (matrices[self.is_free_entry], np.divmod(self.flat_indices, self.size)), (self.size, self.size)
        )


def tabulate(settings, severities):
    """Omega above the shapes, `(n_scenarios, n_severities, 1 + n_candidates, n_modes)`, untracked."""
    frame = NumpyFrame(settings["structure"])
    n_modes = settings["structure"]["n_modes"]
    zones = settings["structure"].get("zones", np.arange(len(frame.stiffness))[:, None])
    members = np.array([np.isin(np.arange(len(frame.stiffness)), zone) for zone in zones])
    bits = np.arange(len(zones))[::-1]
    scenario_codes = (
        np.append(0, 1 << bits[::-1]) if "max_zones" in settings["damage"] else np.arange(2 ** len(zones))
    )
    whiten = np.linalg.inv(np.linalg.cholesky(frame.mass))
    points = frame.dofs[settings["sensors"]["nodes"], 1]
    healthy_stiffness = whiten @ frame.assemble(frame.stiffness) @ whiten.T

    def solve(scenario, _):
        damaged = (scenario_codes[scenario] >> bits & 1) @ members
        lost_stiffness = whiten @ frame.assemble(frame.stiffness * damaged[:, None, None]) @ whiten.T
        matrices = healthy_stiffness - severities[:, None, None].clip(0, 1 - 1e-9) * lost_stiffness
        if frame.size < 40:
            squares, vectors = np.linalg.eigh(matrices)
        else:
            from scipy.linalg import eigh

            solutions = (eigh(matrix, subset_by_index=(0, n_modes - 1)) for matrix in matrices)
            squares, vectors = map(np.array, zip(*solutions, strict=True))
        omega = np.sqrt(np.abs(squares[:, None, :n_modes]))
        return np.hstack([omega, whiten.T[points] @ vectors[:, :, :n_modes]])

    table = np.array(map_chunks(solve, len(scenario_codes), 1))
    table[:, :, 1:] /= np.abs(table[:, :, 1:]).max(axis=2, keepdims=True)
    return table


def compute_features(modes, unit_shapes):
    """Compute the features with the sample axis last, so that NumPy's inner loops are long."""
    modes = modes.transpose(1, 2, 0).copy()
    omega = modes[0]
    shapes = modes[1:]
    squares = shapes * shapes
    norms = squares.sum(axis=0)
    mac = np.einsum("pmn,pm->mn", shapes, unit_shapes) ** 2 / norms
    flexibility = (norms / (squares.max(axis=0) * omega**2)).sum(axis=0)
    return np.vstack([omega, mac, mac.mean(axis=0), flexibility]).T


class NumpyStudy:
    """One layout of a study, from its table at 1,001 even severities and the keys of its file."""

    def __init__(self, table, settings, sensors=None, *, correlation=None, missed_cost=None):
        damage = settings["damage"]
        noise = settings["noise"]
        self.costs = settings["costs"]
        self.probability = damage["probability"]
        self.beta = damage["severity"]
        self.max_severity = damage.get("max_severity", 1)
        self.n_scenarios = len(table)
        table = table.copy() if sensors is None else table[:, :, np.append(0, np.add(sensors, 1))]
        shapes = table[:, :, 1:]
        lengths = np.linalg.norm(shapes[0, 0], axis=0)
        self.unit_shapes = shapes[0, 0] / lengths
        signs = np.einsum("skpm,pm->skm", shapes, self.unit_shapes)
        shapes /= np.copysign(np.moveaxis(np.abs(shapes), 2, 0).copy().max(axis=0), signs)[:, :, None]
        self.healthy = table[0, 0]
        self.std = np.vstack(
            [noise["frequency_cov"] * self.healthy[0], 0 * self.unit_shapes + noise["shape_std"]]
        )
        self.std *= 1.3 / lengths if noise["model"] == "observability" else 1
        self.factor = None if correlation is None else np.linalg.cholesky(correlation)
        self.rows = table[:, :-1].reshape(-1, self.healthy.size)
        self.slopes = np.diff(table, axis=1).reshape(self.rows.shape)

        midpoints = (np.arange(250) + 0.5) / 250
        self.means = table[1:, 2::4].reshape(-1, *self.healthy.shape)
        self.scenario = np.arange(250, 250 * len(table)) // 250
        self.severity = np.tile(midpoints, len(table) - 1)
        density = self.severity ** (self.beta[0] - 1) * (1 - self.severity) ** (self.beta[1] - 1)
        self.log_weight = np.log(density / density.sum())
        self.missed = 0 * density + self.costs["missed"]
        if missed_cost:
            self.missed = missed_cost(self.scenario, self.severity * self.max_severity)

    def whiten(self, modes):
        return ((modes - self.healthy) / self.std).reshape(len(modes), -1)

    def whiten_measured(self, omega, shapes):
        """Whiten measurements whose shapes have any scale and phase."""
        if np.iscomplexobj(shapes):
            shapes = (shapes * np.exp(-0.5j * np.angle((shapes**2).sum(axis=1, keepdims=True)))).real
        lengths = np.linalg.norm(self.healthy[1:], axis=0) * np.sign(
            np.einsum("npm,pm->nm", shapes, self.unit_shapes)
        )
        shapes = shapes * (lengths / np.sqrt(np.einsum("npm,npm->nm", shapes, shapes)))[:, None]
        return self.whiten(np.concatenate([omega[:, None], shapes], axis=1))

    def draw(self, start, n):
        rng = np.random.default_rng(start)
        damaged = rng.random(n) < 0.5
        scenario = rng.integers(1, self.n_scenarios, n) * damaged
        fraction = (rng.random(n) if self.beta == [1, 1] else rng.beta(*self.beta, n)) * damaged
        position = fraction * 1000
        step = position.astype(np.intp)
        rows = scenario * 1000 + step
        modes = self.slopes.take(rows, axis=0)
        modes *= (position - step)[:, None]
        modes += self.rows.take(rows, axis=0)
        noise = rng.standard_normal(modes.shape)
        noise = noise if self.factor is None else noise @ self.factor.T
        noise *= self.std.ravel()
        modes += noise
        weights = np.where(damaged, 2 * self.probability, 2 - 2 * self.probability)
        return modes.reshape(n, *self.healthy.shape), scenario, fraction * self.max_severity, weights

    def sample(self, n, chunk=8192):
        features = np.empty((n, 2 * self.healthy.shape[1] + 2))
        columns = np.empty((3, n))

        def fill_chunk(start, count):
            modes, *labels = self.draw(start, count)
            features[start : start + count] = compute_features(modes, self.unit_shapes)
            columns[:, start : start + count] = labels

        map_chunks(fill_chunk, n, chunk)
        return features

    def build_scorer(self, means, values=None):
        """The posterior of damage, and of `values`: a product and a log-sum-exp, in place and in float32."""
        coefficients = np.vstack([means.T, self.log_weight - (means**2).sum(axis=1) / 2]).astype(np.float32)
        values = np.column_stack([np.ones(len(means)), self.missed if values is None else values]).astype("f")

        def score(points):
            sums = np.empty((len(points), values.shape[1]))
            max_scores = np.empty(len(points))
            points = np.column_stack([points, np.ones(len(points))]).astype(np.float32)
            for start in range(0, len(points), 128):
                scores = points[start : start + 128] @ coefficients
                max_score = scores.max(axis=1, keepdims=True)
                scores -= max_score
                np.maximum(scores, -60, out=scores)  # underflow is slow
                sums[start : start + 128] = np.exp(scores, out=scores) @ values
                max_scores[start : start + 128] = max_score[:, 0]
            return self.compute_posterior(max_scores + np.log(sums[:, 0])), sums[:, 1:] / sums[:, :1]

        return score

    def build_exact_rule(self, values=None):
        score = self.build_scorer(self.whiten_measured(self.means[:, 0], self.means[:, 1:]), values)

        def assess(omega, shapes):
            def score_chunk(start, count):
                return score(
                    self.whiten_measured(omega[start : start + count], shapes[start : start + count])
                )

            return tuple(map(np.concatenate, zip(*map_chunks(score_chunk, len(omega), 2048), strict=True)))

        return assess

    def make_diagnosis_function(self):
        """An exact rule whose means are those of each scenario, each bin of severity, and two moments."""
        bins = (20 * self.severity * self.max_severity).astype(int)
        indicators = np.eye(self.n_scenarios)[self.scenario], np.eye(20)[bins]
        return self.build_exact_rule(np.column_stack([*indicators, self.severity**2, self.severity]))

    def compute_posterior(self, log_ratio):
        return 1 / (1 + np.exp(-log_ratio.clip(-500)) * (1 - self.probability) / self.probability)

    def bayes_risk(self, n, score=None):
        score = score or self.build_scorer(self.whiten(self.means))

        def compute_chunk_costs(start, count):
            modes, _, _, weights = self.draw(start, count)
            damaged, missed = score(self.whiten(modes))
            if_alarm = (1 - damaged) * self.costs["false_alarm"] + damaged * self.costs["repair"]
            return weights * np.minimum(damaged * missed[:, 0], if_alarm)

        values = np.concatenate(map_chunks(compute_chunk_costs, n, 2048))
        return values.mean(), values.std() / np.sqrt(n)

    def build_training_set(self, n, seed=0):
        """Standardised features, their labels, and the function that standardises other measurements."""
        modes, scenario, *_ = self.draw(seed, n)

        def transform_features(modes):
            values = compute_features(modes, self.unit_shapes)
            n_modes = modes.shape[2]
            return np.hstack(
                [values[:, :n_modes], np.sqrt(1 - values[:, n_modes:-1]), np.log(values[:, -1:])]
            )

        values = transform_features(modes)
        center = values[scenario == 0].mean(axis=0)
        std = values[scenario == 0].std(axis=0)
        return (values - center) / std, scenario > 0, lambda modes: (transform_features(modes) - center) / std


def fit_classifier(method, points, damaged):
    """The name of a peer for a learned rule, and its log likelihood ratio of standardised features."""
    from scipy.spatial import KDTree
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.mixture import GaussianMixture

    if method == "logistic":
        return "scikit-learn", LogisticRegression(solver="newton-cholesky").fit(
            points, damaged
        ).decision_function
    if method == "forest":
        forest = RandomForestClassifier(64, min_samples_leaf=20, max_samples=0.25, n_jobs=-1, random_state=0)
        forest.fit(points, damaged)

        def compute_log_ratio(x):
            forest.n_jobs = -1 if len(x) > 1000 else 1
            return np.diff(np.log(forest.predict_proba(x).clip(1 / len(points))))[:, 0]

        return "scikit-learn", compute_log_ratio
    classes = points[~damaged], points[damaged]
    if method == "mixture":
        models = [GaussianMixture(k, reg_covar=1e-3, max_iter=25, random_state=0) for k in (4, 12)]
        fits = map_chunks(lambda state, _: models[state].fit(classes[state]), 2, 1)
        return "scikit-learn", lambda x: fits[1].score_samples(x) - fits[0].score_samples(x)
    if method == "knn":
        trees = [KDTree(rows) for rows in classes]

        def compute_log_ratio(x):
            return x.shape[1] * np.log(
                np.divide(*(tree.query(x, [20], workers=-1)[0][:, 0] for tree in trees))
            )

        return "SciPy KDTree", compute_log_ratio
    precision = (len(points) / 2) ** (2 / (points.shape[1] + 4))
    coefficients = [
        (np.float32(rows.T * precision), np.float32((rows**2).sum(1) * precision / 2)) for rows in classes
    ]

    def compute_log_density(x, means, offsets):
        scores = np.float32(x) @ means - offsets
        max_score = scores.max(axis=1, keepdims=True)
        return max_score[:, 0] + np.log(np.exp(np.maximum(scores - max_score, -60)).mean(axis=1))

    def score_chunk(x):
        return compute_log_density(x, *coefficients[1]) - compute_log_density(x, *coefficients[0])

    return "NumPy, all cores", lambda x: np.concatenate(
        map_chunks(lambda start, n: score_chunk(x[start : start + n]), len(x), 64)
    )


def pair(healthy, omega, shapes):
    """The measurement made of the identified modes that match the healthy ones in MAC and frequency."""
    from scipy.optimize import linear_sum_assignment

    norms = np.outer((healthy[1:] ** 2).sum(axis=0), (shapes**2).sum(axis=0))
    mac = (healthy[1:].T @ shapes) ** 2 / norms
    shift = np.abs(omega / healthy[0, :, None] - 1)
    allowed = (mac >= 0.5) & (shift <= 0.5)
    rows, columns = linear_sum_assignment(np.where(allowed, 1 - mac + shift, 1.001))
    paired = allowed[rows, columns]
    modes = np.full(healthy.shape, np.nan)
    modes[:, rows[paired]] = np.vstack([omega, shapes])[:, columns[paired]]
    return modes
