"""Slow, literal versions of the generator, the noise-free measurement and the likelihood."""

import numpy as np
from scipy import special, stats

WORD_MASK = 0xFFFFFFFF


def compute_philox(counter, key):
    """Philox4x32-10 on Python integers."""
    a, b, c, d = counter
    low, high = key
    for _ in range(10):
        first = 0xD2511F53 * a
        second = 0xCD9E8D57 * c
        a = (second >> 32) ^ b ^ low
        b = second & WORD_MASK
        c = (first >> 32) ^ d ^ high
        d = first & WORD_MASK
        low = (low + 0x9E3779B9) & WORD_MASK
        high = (high + 0xBB67AE85) & WORD_MASK
    return a, b, c, d


def compute_mean_modes(study, sensors, scenario, severity):
    """Return omega stacked on the shapes at the sensors, with a largest entry of 1 and the healthy sign."""
    omega, shapes = study.surrogate(scenario, severity)
    shapes = shapes[..., sensors, :]
    healthy = study.surrogate.healthy_shapes[sensors]
    shapes = shapes / np.abs(shapes).max(axis=-2, keepdims=True)
    shapes = shapes * np.where((shapes * healthy).sum(axis=-2, keepdims=True) < 0, -1, 1)
    return np.concatenate([omega[..., None, :], shapes], axis=-2)


def build_uniform_states(study, n_severities):
    """Return the scenario, severity and prior probability at the midpoints of uniform severity intervals."""
    low, high = study.surrogate.severity_range
    edges = np.linspace(0, 1, n_severities + 1)
    n_damaged = study.surrogate.n_scenarios - 1
    scenario_weights = np.array(study.prior.scenario_weights or [1.0] * n_damaged)
    weight = np.outer(
        scenario_weights / scenario_weights.sum(), np.diff(stats.beta.cdf(edges, *study.prior.severity))
    )
    scenario, severity = np.meshgrid(np.arange(n_damaged) + 1, (edges[1:] + edges[:-1]) / 2, indexing="ij")
    return scenario.ravel(), low + (high - low) * severity.ravel(), weight.ravel()


def compute_log_ratio_and_posterior(modes, healthy, means, weight, covariance):
    """Return each measurement's log likelihood ratio, and its posterior over the damage states."""
    noise = stats.multivariate_normal(cov=covariance)
    log_ratio = []
    posterior = []
    for row in modes:
        log_terms = noise.logpdf((row - means).reshape(len(means), -1)) - noise.logpdf(
            (row - healthy).ravel()
        )
        log_ratio.append(special.logsumexp(log_terms, b=weight))
        posterior.append(weight * np.exp(log_terms - log_ratio[-1]))
    return np.array(log_ratio), np.array(posterior)


def find_sensor_fault(measurement, states, precision):
    """Return the first faulty sensor and its fault code, or None, by a least-squares fit of every case."""

    def compute_misfit(state, gains):
        shapes = state[1:] * gains[:, None]
        scales = (shapes * measurement[1:]).sum(axis=0) / (measurement[1:] ** 2).sum(axis=0)
        shape_misfit = precision[1] @ ((shapes - scales * measurement[1:]) ** 2).sum(axis=0)
        return precision[0] @ (measurement[0] - state[0]) ** 2 + shape_misfit

    n_sensors, n_modes = measurement[1:].shape
    working = np.ones(n_sensors)
    cases = {
        (sensor, code): np.where(np.arange(n_sensors) == sensor, gain, working)
        for sensor in range(n_sensors)
        for code, gain in ((1, 0), (2, -1))
    }
    fault = min(cases, key=lambda case: compute_misfit(states[0], cases[case]))
    if compute_misfit(states[0], working) - compute_misfit(states[0], cases[fault]) <= 14:
        return None
    with_fault = min(compute_misfit(state, cases[fault]) for state in states)
    without_fault = min(compute_misfit(state, working) for state in states)
    threshold = max(14, with_fault * min(14 / (n_sensors * n_modes), 0.4))
    return fault if without_fault - with_fault > threshold else None
