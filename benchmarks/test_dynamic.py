import numba
import numpy as np
import pytest
from scipy.linalg import expm, solve_discrete_are

import modalcore as mc
from benchmarks.scaling import measure_growth
from modalcore.demos.tower_model import simulate_tower

N_PEER_MODES = 4
N_STREAMED = 20_000


@pytest.fixture(scope="module")
def tower():
    return simulate_tower(duration=5000.0)


@pytest.fixture(scope="module")
def dynamic(tower):
    return mc.DynamicReconstructor(
        tower.model, tower.sensors, fs=tower.fs, noise_std=tower.noise_std, derivative_orders=[0, 0, 2, 2, 2]
    ).fit(tower.frames)


@pytest.fixture(scope="module")
def latent_force_model(tower):
    """The peers' system: 4 modes and a first-order force at 3 known points, so only 11 states."""
    n = N_PEER_MODES
    model = tower.model
    loads = model.shapes[model.points_at([[0, 0, 100], [0, 0, 60], [0, 0, 16]], component="x")] * 1e5
    rates = np.array([0.06, 0.06, 1.0])
    system = np.zeros((2 * n + 3, 2 * n + 3))
    system[:n, n : 2 * n] = np.eye(n)
    system[n : 2 * n] = np.hstack(
        [-np.diag(model.omega[:n] ** 2), -np.diag(0.03 * model.omega[:n]), loads.T[:n]]
    )
    system[2 * n :, 2 * n :] = -np.diag(rates)
    values = np.hstack([model.shapes[:, :n], np.zeros((model.n_points, n + 3))])
    values[:, 2 * n :] = model.shapes[:, n:] / model.omega[n:] ** 2 @ loads.T[n:]
    observation = np.vstack(
        [values[tower.sensors[:2]], model.shapes[tower.sensors[2:], :n] @ system[n : 2 * n]]
    )
    half_step = expm(system / tower.fs / 2)[:, 2 * n :]
    process = half_step * (2 * rates / tower.fs * [1.0, 0.1, 20.0]) @ half_step.T
    return expm(system / tower.fs), observation / tower.noise_std[:, None], process, values[[tower.hot_spot]]


def make_truth_check(truth):
    """The estimators differ, so both are checked against the truth, and ours must be no worse."""

    def check(ours, theirs):
        errors = [np.std(np.ravel(result) - truth) / truth.std() for result in (ours, theirs)]
        assert errors[0] < errors[1] < 0.5

    return check


@pytest.mark.headline
def test_recording(compare_speed, record_metric, tower, dynamic, latent_force_model):
    kalman_filter = pytest.importorskip("statsmodels.tsa.statespace.kalman_filter")
    transition, observation, process, output = latent_force_model
    n_states = len(transition)
    peer = kalman_filter.KalmanFilter(
        5,
        n_states,
        design=observation,
        obs_cov=np.eye(5),
        transition=transition,
        selection=np.eye(n_states),
        state_cov=process,
    )
    peer.bind(tower.frames / tower.noise_std)
    peer.initialize_stationary()
    peer.set_conserve_memory(kalman_filter.MEMORY_CONSERVE & ~kalman_filter.MEMORY_NO_FILTERED_MEAN)
    points = [tower.hot_spot]
    compare_speed(
        "`DynamicReconstructor.predict`",
        "100,000 frames, 5 sensors, 1 point",
        lambda: dynamic.predict(tower.frames, points),
        {"statsmodels' filter, means only": lambda: output @ peer.filter().filtered_state},
        check=make_truth_check(tower.compute_truth(points)[:, 0]),
        target=10,
    )
    larger = np.tile(tower.frames, (10, 1))
    record_metric(
        "`DynamicReconstructor.predict`, ten times the frames",
        *measure_growth(
            lambda: dynamic.predict(tower.frames, points), lambda: dynamic.predict(larger, points)
        ),
    )


@pytest.mark.headline
@pytest.mark.parametrize("caller", ["@njit", "Python"])
def test_stream(compare_speed, tower, dynamic, latent_force_model, caller):
    transition, observation, process, output = latent_force_model
    covariance = solve_discrete_are(transition.T, observation.T, process, np.eye(5))
    gain = covariance @ observation.T @ np.linalg.inv(observation @ covariance @ observation.T + np.eye(5))
    closed_loop = transition - gain @ observation @ transition
    gain /= tower.noise_std
    frames = tower.frames[:N_STREAMED]
    step = dynamic.stream([tower.hot_spot])
    kernel = step.kernel

    def run_numpy_loop():
        out = np.empty((len(frames), 1))
        state = np.zeros(len(transition))
        for frame, row in zip(frames, out, strict=True):
            state = closed_loop.dot(state) + gain.dot(frame)
            output.dot(state, row)
        return out

    def run_python_loop():
        out = np.empty((len(frames), 1))
        for frame, row in zip(frames, out, strict=True):
            step(frame, row)
        return out

    @numba.njit
    def run_compiled_loop(state, frames):
        out = np.empty((len(frames), 1))
        for index in range(len(frames)):
            kernel(state, frames[index], out[index])
        return out

    check = make_truth_check(tower.compute_truth([tower.hot_spot])[N_STREAMED // 4 : N_STREAMED, 0])
    compare_speed(
        "`DynamicReconstructor.stream`",
        f"{N_STREAMED:,} frames, called from {caller}",
        run_python_loop if caller == "Python" else lambda: run_compiled_loop(step.state, frames),
        {"NumPy steady-state loop": run_numpy_loop},
        check=lambda ours, theirs: check(ours[N_STREAMED // 4 :], theirs[N_STREAMED // 4 :]),
        target=5,
    )
