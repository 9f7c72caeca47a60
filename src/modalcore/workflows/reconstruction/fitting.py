"""The workflow of ``modalcore fit``."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np

from modalcore import io, reconstruction
from modalcore._core.files import PathLike
from modalcore._core.outputs import check_output_file
from modalcore._core.progress import StageReporter, report_stage
from modalcore._core.validation import validate_option
from modalcore.errors import InputError
from modalcore.io.points import PointList, read_quantities
from modalcore.io.quantities import DERIVATIVE_ORDERS, get_component_dimension, get_dimension, parse_unit
from modalcore.io.readings import read_readings
from modalcore.io.records.frames import Readings
from modalcore.io.sensor_columns import SensorColumns
from modalcore.io.sensor_units import SensorUnits
from modalcore.io.source import TextOptions
from modalcore.modal import ModalModel
from modalcore.reconstruction.reconstructor import METHODS
from modalcore.reconstruction.sensor_faults import AnyReconstructor, describe_statuses
from modalcore.workflows.reconstruction.inputs import read_structure, resolve_component
from modalcore.workflows.reconstruction.saved_fit import SavedFit, convert_readings, is_mixed_model


@dataclass(frozen=True, eq=False)
class FitResult:
    """The reconstructor that `fit_reconstructor` saved.

    Attributes
    ----------
    reconstructor : Reconstructor or DynamicReconstructor
        The fitted model. It takes readings in `units`.
    sensor_names : tuple of str
        Each sensor's name, or its label such as ``z_415`` if it has none.
    n_snapshots : int or None
        The number of training snapshots, or None for a fit to random loads.
    comparison : MethodComparison or None
        Every method's held-out error, if it was requested.
    out : pathlib.Path
        The saved model.
    method : str
        The method that was used.
    quantities, units : tuple of str
        Each sensor's quantity, and its unit in the fitted model or "".
    faulty_sensors : dict
        A description of each sensor that is dead or reversed in the recording, by its name.
    """

    reconstructor: AnyReconstructor
    sensor_names: tuple[str, ...]
    n_snapshots: int | None
    comparison: reconstruction.MethodComparison | None = field(repr=False)
    out: Path
    method: str
    quantities: tuple[str, ...]
    units: tuple[str, ...]
    faulty_sensors: dict[str, str]


def fit_reconstructor(
    modes: PathLike,
    sensors: PathLike,
    out: PathLike,
    *,
    noise_std: float | None = None,
    noise_from: PathLike | None = None,
    channels: Sequence[str] | None = None,
    method: Literal["bayes", "regression", "ispec", "fixed", "dynamic"] | None = None,
    recording: PathLike | None = None,
    fs: float | None = None,
    variable: str | None = None,
    load_points: PathLike | None = None,
    length_unit: str | None = None,
    stress_unit: str | None = None,
    compare: bool = False,
    n_trees: int = 500,
    seed: int = 0,
    snapshots: PathLike | None = None,
    component: str | Sequence[str] | None = None,
    n_modes: int | None = None,
    rigid_modes: Literal["keep", "drop"] = "keep",
    subcase: int | str | None = None,
    force: bool = False,
    stages: StageReporter | None = None,
    **text_options: Unpack[TextOptions],
) -> FitResult:
    """Fit a reconstructor to a file of modes and a list of sensors and save it, like ``modalcore fit``.

    The noise comes from `noise_std`, from `noise_from`, from a column ``noise`` in `sensors`, or else
    from `recording`. The sensors' units are saved too, so that the workflows convert later recordings.

    Parameters
    ----------
    modes : path-like
        Mode shapes, in any format of `modalcore.read_modes`.
    sensors : path-like
        A table for `modalcore.io.read_points`, or node numbers such as ``"12,40,77"``.
    out : path-like
        The model file to write.
    noise_std : float, optional
        The standard deviation of the sensor noise, in the readings' unit.
    noise_from : path-like, optional
        A recording from which to estimate each sensor's noise.
    channels : sequence of str, optional
        Each sensor's column in `noise_from` and `recording`. By default they are matched by name or node.
    method : {"bayes", "regression", "ispec", "fixed", "dynamic"}, optional
        "dynamic" fits a `modalcore.DynamicReconstructor`, and is the default with a `recording`, or with
        sensors of velocity or acceleration. The others are those of `modalcore.Reconstructor`.
    recording : path-like, optional
        The readings that the dynamic method learns from.
    fs : float, optional
        The sample rate of `recording` in Hz, if the file lacks it.
    variable : str, optional
        The array to read, if `recording` is a MAT, NPZ or HDF5 file with several.
    load_points : path-like, optional
        Where concentrated loads are known to act, in the form of `sensors`. For the dynamic method.
    length_unit, stress_unit : str, optional
        The units of the mode shapes, such as "mm" and "MPa". Readings of a stated unit are converted.
    n_trees, seed
        As for `modalcore.Reconstructor`.
    compare : bool
        Also score every method on held-out `snapshots`.
    snapshots : path-like, optional
        Typical fields, ``(n_snapshots, n_points)``. By default the prior is that of random loads.
    component, rigid_modes, subcase
        As for `modalcore.read_modes`. The default component is "z", or "all" for the dynamic method
        and for sensors of strain or stress.
    n_modes : int, optional
        Use only this many of the first modes.
    force : bool
        Replace `out` even if it is not a saved model.
    stages : callable, optional
        Called with each stage's description. Returns a context that yields ``progress(done, total)``.
    **text_options
        Parsing options such as ``decimal`` and ``encoding``, as for `modalcore.io.read_table`.

    Returns
    -------
    FitResult
        The fitted reconstructor, and the comparison if it was requested.

    Raises
    ------
    InputError
        If an input is invalid, the noise is not given, the model lacks a sensor's quantity, the units or
        the sample rate contradict each other, or `out` is an input or a file of another kind.

    Examples
    --------
    >>> from modalcore.workflows.reconstruction import fit_reconstructor
    >>> x = np.linspace(0, 1, 21)
    >>> np.savez("beam.npz", shapes=np.sin(np.pi * np.outer(x, [1, 2])), omega=[1.0, 4.0], coordinates=x)
    >>> fit_reconstructor("beam.npz", "5,15", "beam.mcz", noise_std=1e-3).sensor_names
    ('z_5', 'z_15')
    """
    check_output_file(
        out, "model", inputs=[modes, sensors, noise_from, snapshots, recording, load_points], force=force
    )
    if str(sensors).isdecimal() and not os.path.exists(sensors):
        raise InputError(
            "sensors must be locations, not a count: give a table of sensors, "
            f"or '{sensors},' for one sensor at node {sensors}"
        )
    if channels and noise_from is None and recording is None:
        raise InputError("channels must come with noise_from= or recording=, whose columns it names")
    if compare and snapshots is None:
        raise InputError("compare=True needs snapshots=")
    stated_quantities = read_quantities(sensors, **text_options)
    method_name = _select_method(method, stated_quantities, recording)
    is_dynamic = method_name == "dynamic"
    if is_dynamic and snapshots is not None:
        raise InputError("snapshots must be omitted for the dynamic method, which learns from recording=")
    if not is_dynamic and (fs or variable or load_points):
        raise InputError("fs=, variable= and load_points= apply only with recording=")
    model, fields = read_structure(
        modes,
        snapshots,
        component=resolve_component(component, stated_quantities, is_dynamic=is_dynamic),
        n_modes=n_modes,
        rigid_modes=rigid_modes,
        subcase=subcase,
        text_options=text_options,
        stages=stages,
    )
    sensor_list = io.read_points(sensors, model, **text_options)
    points = sensor_list.points
    has_noise = noise_std is not None or sensor_list.noise_std is not None
    if (noise_std is not None and noise_from) or not (has_noise or noise_from or recording):
        raise InputError(
            "give the noise in one way: noise_std=, noise_from=, or a column 'noise' in sensors="
        )
    names = SensorColumns.from_model(model, points, sensor_list.names).names
    columns = SensorColumns.from_model(model, points, sensor_list.names, channels)
    files: dict[PathLike, Readings] = {}
    if recording:
        files[recording] = read_readings(
            recording, columns, is_even=True, fs=fs, variable=variable, **text_options
        )
    if noise_from and noise_from not in files:
        files[noise_from] = read_readings(noise_from, columns, is_even=False, **text_options)
    quantities, reading_units = _merge_quantities(model, sensor_list, names, files, is_dynamic)
    is_mixed = is_mixed_model(model)
    units = SensorUnits.resolve(
        names, quantities, reading_units, length_unit=length_unit, stress_unit=stress_unit, is_mixed=is_mixed
    )
    values = {
        path: convert_readings(path, file, units, names, is_mixed=is_mixed) for path, file in files.items()
    }
    if has_noise and not noise_from:
        sensor_noise = _convert_noise(noise_std, sensor_list, units)
    else:
        sensor_noise = reconstruction.estimate_noise(values[noise_from or recording or ""])

    reconstructor: AnyReconstructor
    comparison = None
    faults = {}
    if recording:
        sample_rate = files[recording].fs
        if sample_rate is None:
            raise InputError(f"{recording} states no sample rate: pass fs=")
        reconstructor = reconstruction.DynamicReconstructor(
            model,
            points,
            fs=sample_rate,
            noise_std=sensor_noise,
            derivative_orders=[DERIVATIVE_ORDERS.get(quantity, 0) for quantity in quantities],
            load_points=io.read_points(load_points, model, **text_options).points if load_points else None,
            sensor_names=sensor_list.names,
        )
        with report_stage(stages, "Fitting"):
            reconstructor.fit(values[recording])
        faults = describe_statuses(reconstructor.sensor_status, names)
    else:
        options: dict[str, Any] = {"noise_std": sensor_noise, "n_trees": n_trees, "seed": seed}
        reconstructor = reconstruction.Reconstructor(
            model, points, method=method_name, sensor_names=sensor_list.names, **options
        )
        with report_stage(stages, "Fitting") as progress:
            reconstructor.fit(fields, progress=progress)
        if compare:
            with report_stage(stages, "Comparing the methods") as progress:
                comparison = reconstruction.compare_methods(
                    model, points, fields, progress=progress, **options
                )
    SavedFit(reconstructor, units).save(out, force=force)
    return FitResult(
        reconstructor=reconstructor,
        sensor_names=names,
        n_snapshots=None if fields is None else len(fields),
        comparison=comparison,
        out=Path(out),
        method=method_name,
        quantities=units.quantities,
        units=units.model_units,
        faulty_sensors=faults,
    )


def _select_method(method: str | None, quantities: Sequence[str], recording: PathLike | None) -> Any:
    """Return the method that is requested, or else the one that the inputs call for."""
    rates = [quantity for quantity in quantities if quantity in DERIVATIVE_ORDERS]
    if method is None:
        method = "dynamic" if recording or rates else "bayes"
    validate_option("method", method, (*METHODS, "dynamic"))
    if method == "dynamic" and not recording:
        subject = f"sensors of {rates[0]} need the dynamic method, which" if rates else "the dynamic method"
        raise InputError(f"{subject} learns from readings: pass recording=")
    if method != "dynamic" and recording:
        raise InputError(f"recording must be omitted for method={method!r}: only the dynamic method uses it")
    if method != "dynamic" and rates and len(set(quantities)) > 1:
        raise InputError(
            f"method={method!r} treats each frame alone, and cannot combine {rates[0]} "
            "with other quantities: "
            "omit method=, and pass recording="
        )
    return method


def _merge_quantities(
    model: ModalModel,
    sensor_list: PointList,
    names: Sequence[str],
    files: dict[PathLike, Readings],
    is_dynamic: bool,
) -> tuple[list[str], list[str]]:
    """Return each sensor's quantity and unit: from the table, else from the headers, else from the model."""
    empty = [""] * len(names)
    quantities = list(sensor_list.quantities or empty)
    units = list(sensor_list.units or empty)
    is_checked = is_dynamic or is_mixed_model(model)
    for index, component in enumerate(model.components[sensor_list.points].tolist()):
        dimension = get_component_dimension(component)
        if not is_checked and quantities[index] == "displacement" and not units[index]:
            quantities[index] = ""  # single frames of any one quantity give a field of that quantity
        for path, file in files.items():
            unit = parse_unit(file.units[index])
            if unit is None or units[index] or quantities[index] not in ("", unit.quantity):
                continue  # the conversion reports a contradiction
            if is_checked and get_dimension(unit.quantity) != dimension:
                raise InputError(
                    f"{path}: {names[index]!r} is in {unit.name!r}, a unit of {unit.quantity}, and its point "
                    f"has the component {component!r}: add a column 'quantity' to sensors="
                )
            units[index] = unit.name
            quantities[index] = unit.quantity
        if is_checked:
            quantities[index] = quantities[index] or dimension
    if (
        not is_dynamic
        and len(set(quantities) - {""}) > 1
        and not DERIVATIVE_ORDERS.keys().isdisjoint(quantities)
    ):
        raise InputError(
            "the sensors measure different quantities, which needs the dynamic method: pass recording="
        )
    return quantities, units


def _convert_noise(noise_std: float | None, sensor_list: PointList, units: SensorUnits) -> np.ndarray:
    """Return the noise in the model's units. `noise_std` overrides the table's column."""
    if noise_std is None:
        return np.asarray(sensor_list.noise_std * units.default_factors)
    has_stated_mix = len(set(sensor_list.quantities or ()) - {""}) > 1 or len(set(units.default_factors)) > 1
    if has_stated_mix or len({DERIVATIVE_ORDERS.get(quantity) for quantity in units.quantities}) > 1:
        raise InputError(
            "noise_std must be omitted for sensors in different units: add a column 'noise' to sensors=, "
            "or let a recording give the noise"
        )
    return noise_std * units.default_factors
