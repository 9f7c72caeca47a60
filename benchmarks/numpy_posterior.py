"""The default method in vectorised NumPy, as the baseline for its kernels."""

import numpy as np
from scipy.special import erfc, logsumexp, softmax

from modalcore_kernels.reconstruction.evidence import WINDOW_OFFSET
from modalcore_kernels.reconstruction.posterior import FALLBACK_DISCOUNT


class NumpyMixture:
    """The same posterior in vectorised NumPy, from the same tables. It does not search for sensor faults."""

    def __init__(self, posterior):
        self.mixture = mixture = posterior.mixture
        self.min_std_weight = posterior.min_std_weight
        self.n_observed = k = mixture.singular_values.shape[1]
        self.membership = np.eye(len(mixture.rotation))[mixture.families].T
        self.rotation = (mixture.rotation * mixture.inverse_noise).transpose(0, 2, 1).copy()
        self.precision = mixture.inverse_std**2
        variance = (self.precision * mixture.scales)[:, :k].transpose(0, 2, 1).copy()
        self.gain = variance * mixture.singular_values[mixture.families, None]
        self.variance = variance * (1 + mixture.scales[:, None] * posterior.error_variance[:, None, :k])

    @classmethod
    def from_reconstructor(cls, reconstructor, dtype=float):
        """Build the mixture together with the basis and variance tables of the field."""
        posterior = reconstructor._get_fit().posterior
        shapes = reconstructor.model.shapes
        mixture = cls(posterior)
        mixture.basis = (posterior.to_modal @ shapes.T).astype(dtype)
        mixture.unobserved_variance = posterior.build_unobserved_variance(shapes, slice(None))[
            :, : len(shapes)
        ]
        return mixture

    def compute_log_weights(self, frames):
        rotated = (frames @ self.rotation)[self.mixture.families]
        return rotated, self.mixture.log_prior[:, None] - 0.5 * rotated**2 @ self.precision

    def find_window_offsets(self, frames):
        """Return each scale's index relative to the first one of each frame's window."""
        scales = self.mixture.scales
        squared_norms = frames**2 @ self.mixture.inverse_noise**2
        first = np.log(np.maximum(squared_norms / scales[WINDOW_OFFSET], 1)).astype(int)
        return np.arange(len(scales)) - np.minimum(first, len(scales) - self.mixture.n_window_scales)[:, None]

    def drop_minor_families(self, weights, min_weight):
        family_weights = (self.membership @ weights.sum(axis=2))[self.mixture.families]
        weights = weights * (family_weights >= np.minimum(min_weight, family_weights.max(axis=0)))[..., None]
        return weights / weights.sum(axis=(0, 2), keepdims=True)

    def average_components(self, weights, rotated):
        return np.hstack(np.tensordot(self.membership, weights @ self.gain * rotated, 1))

    def compute_coefficients(self, frames):
        rotated, log_weights = self.compute_log_weights(frames)
        rotated = rotated[:, :, : self.n_observed]
        is_in_window = self.find_window_offsets(frames) // self.mixture.n_window_scales == 0
        weights = softmax(np.where(is_in_window, log_weights, -np.inf), axis=(0, 2))
        discounts = np.where(self.mixture.families < self.mixture.n_primary, 1, FALLBACK_DISCOUNT)
        discounted = weights * discounts[:, None, None]
        discounted /= discounted.sum(axis=(0, 2), keepdims=True)
        retained = self.drop_minor_families(discounted, self.mixture.min_family_weight)
        return weights, rotated, self.average_components(retained, rotated)

    def predict(self, frames):
        mean = self.compute_coefficients(frames)[2]
        used = mean.any(axis=0)
        terms = slice(used.argmax(), len(used) - used[::-1].argmax())
        return mean[:, terms].astype(self.basis.dtype) @ self.basis[terms]

    def predict_std(self, frames):
        weights, rotated, mean = self.compute_coefficients(frames)
        weights = self.drop_minor_families(weights, self.min_std_weight)
        offset = self.average_components(weights, rotated)
        moment = (mean - offset)[:, :, None] * (mean - offset)[:, None] - offset[:, :, None] * offset[:, None]
        k = self.n_observed
        for variant, (weight, gain, z) in enumerate(zip(weights, self.gain, rotated, strict=True)):
            family = self.mixture.families[variant]
            block = moment[:, family * k : (family + 1) * k, family * k : (family + 1) * k]
            block += (
                (weight @ (gain[:, :, None] * gain[:, None]).reshape(len(gain), -1)).reshape(-1, k, k)
                * z[:, :, None]
                * z[:, None]
            )
            block[:, range(k), range(k)] += weight @ self.variance[variant]
        i, j = np.triu_indices(len(self.basis))
        terms = np.hstack([moment[:, i, j] * np.where(i == j, 1, 2), (weights @ self.mixture.scales).T])
        if not hasattr(self, "basis_products"):
            self.basis_products = np.vstack([self.basis[i] * self.basis[j], self.unobserved_variance[:-1]])
        used = terms.any(axis=0)
        variance = terms[:, used] @ self.basis_products[used]
        return np.sqrt(np.abs(variance, out=variance), out=variance)

    def check(self, frames):
        """The least leave-one-out tail probability of each frame."""
        n_families = len(self.rotation)
        rotated, log_weights = (values[:n_families] for values in self.compute_log_weights(frames))
        precision = self.precision[:n_families]
        offsets = self.find_window_offsets(frames)
        stop = (self.mixture.n_window_scales - offsets[:, :1] + 3) // 4 * 4
        log_weights = np.where(np.arange(offsets.shape[1]) < stop, log_weights, -np.inf)
        diagonal = np.einsum("fis,fij->fsj", precision, self.mixture.rotation**2)
        operator = np.einsum("fis,fij->fisj", precision, self.mixture.rotation) / np.sqrt(diagonal)[:, None]
        residuals = (rotated @ operator.reshape(*operator.shape[:2], -1)).reshape(*log_weights.shape, -1)
        leave_one_out = log_weights[..., None] + 0.5 * residuals**2 - 0.5 * np.log(diagonal)[:, None]
        weights = np.exp(leave_one_out - logsumexp(leave_one_out, axis=(0, 2), keepdims=True))
        return (weights * erfc(np.abs(residuals) / np.sqrt(2))).sum(axis=(0, 2)).min(axis=1)


def assert_fields_close(actual, expected):
    """Allow 3%, since the baseline keeps the terms below the noise that the kernels drop."""
    assert np.linalg.norm(actual - expected) <= 0.03 * np.linalg.norm(expected)


def simulate_frames(model, sensors, coordinates, noise=0.02):
    readings = coordinates @ model.shapes[sensors].T
    return readings + noise * np.random.default_rng(0).normal(size=readings.shape)
