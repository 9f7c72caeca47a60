"""A saved reconstructor with its sensors' units, and the recordings that it accepts."""

import json
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from modalcore._core.files import PathLike
from modalcore._core.output_kinds import MODEL_HEADER_NAME
from modalcore._core.storage import State, Storable
from modalcore.errors import FileFormatError, InputError
from modalcore.io.quantities import get_component_dimension
from modalcore.io.readings import read_readings
from modalcore.io.records.frames import Readings
from modalcore.io.sensor_columns import SensorColumns
from modalcore.io.sensor_units import SensorUnits
from modalcore.loading import load
from modalcore.modal import ModalModel
from modalcore.reconstruction import DynamicReconstructor, Reconstructor
from modalcore.reconstruction.sensor_faults import AnyReconstructor

# A logger's clock may be this far off. It is below the width of a resonance with 0.5% damping.
_RATE_TOLERANCE = 2e-3
_MAX_TYPICAL_STRAIN = 0.1


def is_mixed_model(model: ModalModel) -> bool:
    """Return whether a model has more than one of displacements, strains and stresses."""
    return len({get_component_dimension(name) for name in set(model.components.tolist())}) > 1


def _check_strain_range(
    path: object, names: Sequence[str], quantities: Sequence[str], values: np.ndarray
) -> None:
    for name, quantity, readings in zip(names, quantities, values.T, strict=True):
        if (
            quantity == "strain"
            and 2 * np.count_nonzero(np.abs(readings) > _MAX_TYPICAL_STRAIN) > np.isfinite(readings).sum()
        ):
            raise InputError(
                f"{path}: {name!r} reads {np.nanmedian(np.abs(readings)):.3g}, which is "
                "too large for a strain: "
                "if it is in microstrain, state that in a column 'unit' of the sensor table, and fit again"
            )


def convert_readings(
    path: PathLike, readings: Readings, units: SensorUnits, names: Sequence[str], *, is_mixed: bool
) -> np.ndarray:
    """Return the values `(n_frames, n_sensors)` in the model's units."""
    factors = units.compute_factors(path, names, readings.units, is_mixed=is_mixed)
    values = readings.values if (factors == 1).all() else readings.values * factors
    if is_mixed:
        _check_strain_range(path, names, units.quantities, values)
    return values


@dataclass(frozen=True, eq=False)
class SavedFit(Storable):
    """A reconstructor's file with one more key, "sensor_units", which `modalcore.load` ignores.

    With `needs_model_units`, readings must be in the units of the mode shapes. Otherwise any one unit will
    do, and the field is in that unit.
    """

    reconstructor: AnyReconstructor
    units: SensorUnits
    needs_model_units: bool = False

    @property
    def kind(self) -> str:  # type: ignore[override]
        """The reconstructor's kind."""
        return self.reconstructor.kind

    def _get_state(self) -> State:
        return self.reconstructor._get_state() | {"sensor_units": self.units.get_state()}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        raise NotImplementedError("the file is loaded as its reconstructor's kind")

    @classmethod
    def load(cls, path: PathLike, *, needs_model_units: bool = False) -> Self:
        """Load a reconstructor. One that was saved without units gets its quantities from its model."""
        reconstructor = load(path)
        if not isinstance(reconstructor, Reconstructor | DynamicReconstructor):
            raise InputError(f"{path} holds a {type(reconstructor).__name__}, not a reconstructor")
        model = reconstructor.model
        unknown = ("",) * len(reconstructor.sensors)
        with zipfile.ZipFile(path) as archive:
            state = json.loads(archive.read(MODEL_HEADER_NAME))["state"].get("sensor_units")
        try:
            units = (
                SensorUnits.from_state(state, len(unknown))
                if state
                else SensorUnits(unknown, unknown, unknown)
            )
        except (LookupError, TypeError, ValueError) as error:
            raise FileFormatError(f"{path} is damaged: {error}") from error
        quantities = [
            get_component_dimension(name) for name in model.components[reconstructor.sensors].tolist()
        ]
        is_dynamic = isinstance(reconstructor, DynamicReconstructor)
        if isinstance(reconstructor, DynamicReconstructor):
            pairs = zip(quantities, reconstructor.derivative_orders, strict=True)
            quantities = [(quantity, "velocity", "acceleration")[order] for quantity, order in pairs]
        needs_model_units = is_mixed_model(model) and (needs_model_units or is_dynamic or bool(state))
        if not state and (needs_model_units or is_dynamic or len(set(quantities)) > 1):
            units = replace(units, quantities=tuple(quantities))
        return cls(reconstructor, units, needs_model_units)

    def build_columns(self, channels: Sequence[str] | None) -> SensorColumns:
        """Return the columns that hold the sensors."""
        reconstructor = self.reconstructor
        return SensorColumns.from_model(
            reconstructor.model, reconstructor.sensors, reconstructor.sensor_names, channels
        )

    def compute_factors(
        self, file_name: object, names: Sequence[str], file_units: Sequence[str]
    ) -> np.ndarray:
        """Return the factors from a file's units to the model's, shape (n_sensors,)."""
        return self.units.compute_factors(file_name, names, file_units, is_mixed=self.needs_model_units)

    def check_strain_range(self, file_name: object, names: Sequence[str], values: np.ndarray) -> None:
        """Refuse converted `values` `(n_frames, n_sensors)` that can only be microstrain."""
        if self.needs_model_units:
            _check_strain_range(file_name, names, self.units.quantities, values)

    def check_sample_rate(self, file_name: object, fs: float) -> None:
        """Refuse a rate other than that of a dynamic reconstructor."""
        reconstructor = self.reconstructor
        if (
            isinstance(reconstructor, DynamicReconstructor)
            and abs(fs / reconstructor.fs - 1) > _RATE_TOLERANCE
        ):
            raise InputError(
                f"{file_name} has a sample rate of {fs:g} Hz, and the reconstructor was fitted at "
                f"{reconstructor.fs:g} Hz: resample it, or fit again to a recording at its rate"
            )

    def read_recording(self, path: PathLike, columns: SensorColumns, **options: Any) -> Readings:
        """Read a recording in the model's units, with the `options` of `read_readings`."""
        reconstructor = self.reconstructor
        readings = read_readings(
            path, columns, is_even=isinstance(reconstructor, DynamicReconstructor), **options
        )
        if np.isnan(readings.values).all():
            raise InputError("there is nothing to reconstruct: every reading is missing")
        if readings.fs:
            self.check_sample_rate(path, readings.fs)
        elif isinstance(reconstructor, DynamicReconstructor):
            raise InputError(
                f"{path} states no sample rate: pass fs={reconstructor.fs:g} if it has "
                "that of the fitted recording"
            )
        values = convert_readings(path, readings, self.units, columns.names, is_mixed=self.needs_model_units)
        return replace(readings, values=values)
