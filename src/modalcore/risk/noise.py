"""The noise on identified frequencies and mode shapes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike

from modalcore._core.immutable import Immutable
from modalcore._core.validation import (
    check_memory,
    check_shape,
    copy_float_array,
    validate_float,
    validate_float_array,
    validate_int,
    validate_option,
)
from modalcore.errors import InputError
from modalcore.modal import unit_shapes
from modalcore.risk.alignment import align_omega, align_shapes, has_mode_names, has_text_labels
from modalcore.risk.layout import Layout, project_out_scale
from modalcore.risk.records import RecordSettings, RecordSimulator, learn_identification_noise
from modalcore.risk.surrogate import Surrogate

NoiseModel = Literal["fixed", "observability", "covariance", "identification"]
# A shape below this fraction of its largest entry at all the sensors is the eigensolver's rounding error.
_MIN_OBSERVABLE_AMPLITUDE = 1e-6
_MIN_REPEATS = 5
_MIN_SHRINKAGE = 1e-3


@dataclass(frozen=True, eq=False, repr=False)
class Noise(Immutable):
    """Gaussian identification noise on omega and on shapes whose largest entry is 1.

    Instances are immutable: `dataclasses.replace` derives a changed one.

    Parameters
    ----------
    model : {"fixed", "observability", "covariance", "identification"}, optional
        "fixed" noise is the same for every layout. "observability" multiplies it by `factor` over
        the norm of the healthy shape at the layout's sensors. "covariance" takes the layout's rows
        and columns of `covariance`. "identification" simulates `records` for each layout, and learns
        the errors of `identify_modes` and its probability of missing each mode. By default, layouts
        are ranked with "observability" and everything else uses "fixed".
    frequency_cov : float
        Standard deviation of each frequency, as a fraction of its healthy value.
    shape_std : float
        Standard deviation of each entry of a shape.
    factor : float
        Multiplier of the "observability" model.
    covariance : array_like, shape (n, n), optional
        Covariance of ``[omega, shapes.ravel()]`` at all candidates, with
        ``n = (1 + n_candidates) * n_modes``: omega in rad/s, then every mode at candidate 0, every
        mode at candidate 1, and so on.
    rescale : bool
        Whether to scale the covariance of a shape with the shape, when a layout omits its largest entry.
    records : RecordSettings, optional
        The records of the "identification" model.
    baseline : ndarray, shape (n_repeats, 1 + n_candidates, n_modes), optional
        The omega and the real shapes that `from_measurements` was given. `Study.fit_rule` calibrates on
        them, unless it is given another baseline.

    Raises
    ------
    InputError
        If a parameter is out of range, or `covariance` is not symmetric and positive definite.

    Examples
    --------
    >>> mc.risk.Noise("fixed", frequency_cov=0.005)
    Noise('fixed', frequency_cov=0.005, shape_std=0.1)
    """

    model: NoiseModel | None = None
    frequency_cov: float = 0.01
    shape_std: float = 0.1
    factor: float = 1.3
    covariance: np.ndarray | None = None
    rescale: bool = False
    records: RecordSettings | None = None
    baseline: np.ndarray | None = None

    def __post_init__(self) -> None:
        if self.model is not None:
            validate_option("model", self.model, get_args(NoiseModel))
        self._set_attributes(
            frequency_cov=validate_float("frequency_cov", self.frequency_cov, minimum=1e-6, maximum=1e6),
            shape_std=validate_float("shape_std", self.shape_std, minimum=1e-6, maximum=1e6),
            factor=validate_float("factor", self.factor, minimum=1e-6, maximum=1e6),
        )
        if (self.model == "covariance") != (self.covariance is not None):
            raise InputError('covariance and model="covariance" must be given together')
        if self.covariance is not None:
            self._set_attributes(covariance=_validate_covariance(self.covariance))
        if (self.model == "identification") != isinstance(self.records, RecordSettings):
            raise InputError('records, a RecordSettings, and model="identification" must be given together')
        if self.baseline is not None:
            expected_shape = ("n_repeats", "1 + n_candidates", "n_modes")
            self._set_attributes(baseline=copy_float_array("baseline", self.baseline, expected_shape))

    def __repr__(self) -> str:
        if self.records is not None:
            return f"Noise('identification', records={self.records})"
        if self.covariance is not None:
            size = len(self.covariance)
            return f"Noise('covariance', covariance=<{size} x {size}>, rescale={self.rescale})"
        factor = f", factor={self.factor}" if self.model == "observability" else ""
        return (
            f"Noise({self.model!r}, frequency_cov={self.frequency_cov}, shape_std={self.shape_std}{factor})"
        )

    @classmethod
    def from_measurements(
        cls, omega: ArrayLike, shapes: ArrayLike, *, candidate_names: Sequence[str] | None = None
    ) -> Self:
        """Estimate a full covariance from repeated identifications of the healthy structure.

        Correlations are shrunk by the Ledoit-Wolf factor, so there may be fewer repeats than entries.

        Parameters
        ----------
        omega : array_like, shape (n_repeats, n_modes)
            Circular frequencies in rad/s. Columns named ``omega_1, omega_2, ...`` are matched by name.
        shapes : array_like, shape (n_repeats, n_candidates, n_modes)
            Real or complex shapes at any scale.
        candidate_names : sequence of str, optional
            The study's candidate names. Required if `shapes` is labelled, as for `DecisionRule`.

        Returns
        -------
        Noise
            A "covariance" model with ``rescale=True``, which keeps the repeats as its `baseline`.

        Raises
        ------
        InputError
            If there are fewer than 5 repeats, or a value is not finite or is the same in every repeat.

        Examples
        --------
        >>> rng = np.random.default_rng(0)
        >>> omega = rng.normal([10, 60], 0.1, (30, 2))
        >>> shapes = rng.normal([[0.5, 1], [1, -1]], 0.02, (30, 2, 2))
        >>> mc.risk.Noise.from_measurements(omega, shapes)
        Noise('covariance', covariance=<6 x 6>, rescale=True)
        """
        from sklearn.covariance import ledoit_wolf_shrinkage

        omega, shapes = _validate_repeats(omega, shapes, candidate_names)
        n_repeats, n_modes = omega.shape
        n_entries = n_modes + shapes[0].size
        check_memory(
            "the covariance", 48 * n_entries * (n_entries + n_repeats), advice="use fewer candidates"
        )
        shapes = unit_shapes(shapes, unit_shapes(shapes[0]))
        shapes = shapes / np.linalg.norm(shapes, axis=1, keepdims=True)
        mean_shapes = unit_shapes(shapes.mean(axis=0))
        shapes = shapes * np.linalg.norm(mean_shapes, axis=0)
        measurements = np.hstack([omega, shapes.reshape(n_repeats, -1)])
        covariance = project_out_scale(np.cov(measurements, rowvar=False), mean_shapes)
        std = np.sqrt(covariance.diagonal().clip(0))
        is_constant = std <= 1e-9 * np.abs(measurements).max(axis=0)
        if is_constant.any():
            column = is_constant.argmax()
            quantity = "frequency" if column < n_modes else "shape"
            raise InputError(f"the {quantity} of mode {column % n_modes + 1} is the same in every repeat")
        shrinkage = max(ledoit_wolf_shrinkage(measurements / std), _MIN_SHRINKAGE)
        covariance = (1 - shrinkage) * covariance + shrinkage * np.diag(std**2)
        baseline = measurements.reshape(n_repeats, -1, n_modes)
        return cls("covariance", covariance=covariance, rescale=True, baseline=baseline)

    def check_size(self, surrogate: Surrogate) -> None:
        """Raise `InputError` if the noise does not match the surrogate's points and modes."""
        if self.records is not None:
            RecordSimulator(self.records, surrogate.healthy_omega)  # checks the settings against the modes
        size = (1 + surrogate.n_points) * surrogate.n_modes
        if self.covariance is not None and len(self.covariance) != size:
            raise InputError(
                f"covariance must be {size} x {size} for {surrogate.n_modes} modes at "
                f"{surrogate.n_points} candidates, got {len(self.covariance)} x {len(self.covariance)}"
            )
        if self.baseline is not None:
            check_shape("baseline", self.baseline, ("n_repeats", 1 + surrogate.n_points, surrogate.n_modes))

    def build_layout(self, surrogate: Surrogate, sensors: np.ndarray) -> Layout:
        """Build the measurement model of a set of sensors.

        Parameters
        ----------
        surrogate : Surrogate
            The source of the healthy modes.
        sensors : ndarray of int, shape (n_sensors,)
            Candidate indices.

        Returns
        -------
        Layout
            The healthy modes at the sensors, and their noise.
        """
        shapes = surrogate.healthy_shapes[sensors]
        amplitudes = np.abs(shapes).max(axis=0)
        is_observable = amplitudes > _MIN_OBSERVABLE_AMPLITUDE
        gain = 1 / np.where(is_observable, amplitudes, 1)
        healthy = np.vstack([surrogate.healthy_omega, shapes * gain * is_observable])
        std = np.vstack([self.frequency_cov * healthy[0], np.full(shapes.shape, self.shape_std)])
        if self.model == "observability":
            std *= self.factor / np.where(is_observable, np.linalg.norm(shapes, axis=0), 1)
        layout = Layout(sensors, healthy, std)
        if self.records is not None:
            return learn_identification_noise(self.records, layout, shapes)
        if self.covariance is None:
            return layout
        channels = np.append(0, 1 + sensors)
        entries = np.arange(len(self.covariance)).reshape(-1, surrogate.n_modes)[channels].ravel()
        scale = np.ones(healthy.shape)
        if self.rescale:
            scale[1:] = gain
        return layout.replace_covariance(self.covariance[np.ix_(entries, entries)] * np.outer(scale, scale))


def _validate_repeats(
    omega: ArrayLike, shapes: ArrayLike, candidate_names: Sequence[str] | None
) -> tuple[np.ndarray, np.ndarray]:
    if candidate_names is None and has_text_labels(shapes):
        raise InputError("shapes is labelled: pass candidate_names=study.candidate_names to match it by name")
    if has_mode_names(omega):
        aligned_shapes = shapes if candidate_names is None else align_shapes(shapes, candidate_names)
        omega = align_omega(omega, np.shape(aligned_shapes)[-1])
    omega = copy_float_array("omega", omega, ("n_repeats", "n_modes"))
    n_repeats, n_modes = omega.shape
    validate_int("the number of repeats", n_repeats, minimum=_MIN_REPEATS)
    if candidate_names is not None:
        shapes = align_shapes(shapes, candidate_names, n_modes=n_modes)
    expected_shape = (n_repeats, "n_candidates", n_modes)
    shapes = validate_float_array("shapes", shapes, expected_shape, finite=True, allow_complex=True)
    if not shapes.any(axis=1).all():
        raise InputError("shapes must not be zero at every candidate")
    return omega, shapes


def _validate_covariance(covariance: ArrayLike) -> np.ndarray:
    matrix = copy_float_array("covariance", covariance, ("n", "n"))
    check_shape("covariance", matrix, (len(matrix), len(matrix)))
    if not matrix.size or matrix.diagonal().min() <= 0:
        raise InputError("covariance must have a positive diagonal")
    correlation = matrix / np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))
    if np.abs(correlation - correlation.T).max() > 1e-6:
        raise InputError("covariance must be symmetric")
    if np.linalg.eigvalsh(correlation)[0] < 1e-10:
        raise InputError(
            "covariance must be positive definite: Noise.from_measurements estimates one that is"
        )
    return (matrix + matrix.T) / 2
