"""Studies from TOML files."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from modalcore._core.files import PathLike
from modalcore._core.threads import Progress
from modalcore._core.validation import validate_float, validate_index_array, validate_option
from modalcore.errors import InputError
from modalcore.io.study_file import StudyFile
from modalcore.io.study_matrices import read_matrix, read_matrix_structure
from modalcore.io.study_schema import FRAME_KEYS, NOISE_KEYS, DamageSection, NoiseSection, SensorsSection
from modalcore.loading import load
from modalcore.risk import (
    Costs,
    DamagePrior,
    ModelError,
    Noise,
    RecordSettings,
    Study,
    Surrogate,
    TemperatureVariation,
)
from modalcore.risk.failure import FailureProbability
from modalcore.risk.problem import validate_names
from modalcore.risk.study import LayoutGeometry
from modalcore.structures import Frame, Structure, damage_scenarios

ExampleName = Literal["cantilever", "cantilever-layouts", "truss-bridge", "girder-bridge"]
EXAMPLES = get_args(ExampleName)


def example_study(name: ExampleName) -> Path:
    """Return the path of an example study file.

    Parameters
    ----------
    name : {"cantilever", "cantilever-layouts", "truss-bridge", "girder-bridge"}
        The example.

    Returns
    -------
    Path
        A TOML file for ``read_study``.

    Examples
    --------
    >>> mc.io.example_study("cantilever").name
    'cantilever.toml'
    """
    package = Path(__file__).parents[1]
    # A wheel holds the examples inside the package, and a clone holds them at its root.
    directory = package / "examples" if (package / "examples").is_dir() else package.parents[1] / "examples"
    return directory / f"{validate_option('name', name, EXAMPLES)}.toml"


def read_study(path: PathLike, *, progress: Progress | None = None) -> Study:
    """Read a study from a TOML file, and tabulate its modes.

    Parameters
    ----------
    path : str or path-like
        The study file, in UTF-8. The files that it names are relative to it.
    progress : callable, optional
        Called as ``progress(done, total)`` while the scenarios are tabulated.

    Returns
    -------
    Study
        The study, with the digest of its files as ``source`` and their paths as ``files``.

    Raises
    ------
    FileFormatError
        If the file is invalid. The message names the section and key.

    Examples
    --------
    >>> study = mc.read_study(mc.io.example_study("cantilever"))
    >>> study.candidate_names
    ('node1_y', 'node2_y', 'node3_y', 'node4_y')
    """
    file = StudyFile(path)
    values = file.values
    with file.wrap_section_errors("costs"):
        costs = Costs(**values.costs.get_values())
        if (costs.failure > 0) != (values.failure is not None):
            raise InputError("failure and the section [failure] must be given together")
    with file.wrap_section_errors("damage"):
        prior = DamagePrior(**values.damage.get_values(["probability", "severity", "scenario_weights"]))
    with file.wrap_section_errors("model_error"):
        model_error = ModelError(**values.model_error.get_values()) if values.model_error else None
    with file.wrap_section_errors("temperature"):
        temperature = TemperatureVariation(**values.temperature.get_values()) if values.temperature else None
    with file.wrap_section_errors("structure"):
        model = _build_model(file)
    if isinstance(model, Surrogate):
        surrogate = model
        candidate_names = _name_surrogate_points(file, surrogate)
    else:
        surrogate, candidate_names = _tabulate_structure(file, model, progress)
    with file.wrap_section_errors("damage"):
        prior.compute_scenario_probabilities(surrogate.n_scenarios)
    with file.wrap_section_errors("noise"):
        noise = _build_noise(file, surrogate, candidate_names)
        noise.check_size(surrogate)
    with file.wrap_section_errors("costs"):
        costs.check_size(surrogate.n_points)
    with file.wrap_section_errors("structure"):
        return Study(
            surrogate,
            prior=prior,
            noise=noise,
            costs=costs,
            model_error=model_error,
            temperature=temperature,
            failure_probability=_build_failure_function(file, model, surrogate),
            candidate_names=candidate_names,
            name=Path(path).stem if values.name is None else values.name,
            source=file.digest.hexdigest(),
            files=tuple(file.files),
            geometry=_build_geometry(model, values.sensors),
            **values.structure.get_values(["zone_names"]),
        )


def read_structure(path: PathLike) -> Structure:
    """Read the frame or the matrices of a study file, without tabulating any damage.

    Parameters
    ----------
    path : str or path-like
        The study file, in UTF-8.

    Returns
    -------
    Frame or Structure
        The healthy structure, with its ``factors`` applied.

    Raises
    ------
    FileFormatError
        If the file is invalid, or names a saved surrogate.

    Examples
    --------
    >>> mc.io.read_structure(mc.io.example_study("cantilever"))
    Frame(8 degrees of freedom, 4 zones)
    """
    file = StudyFile(path)
    with file.wrap_section_errors("structure"):
        return build_structure(file)


def build_structure(file: StudyFile) -> Structure:
    """Return the frame or the matrices of `[structure]`."""
    section = file.values.structure
    section.reject_keys(["surrogate"], "here, since it has no stiffness and mass: give a frame or matrices")
    if section.zone_stiffness is not None:
        structure = read_matrix_structure(file)
    else:
        options: dict[str, Any] = {"axial_stiffness": None, **section.get_values(FRAME_KEYS)}
        structure = Frame(supports=section.supports or {}, **options)
    return structure.scale_parameters(section.factors) if section.factors else structure


def _build_model(file: StudyFile) -> Structure | Surrogate:
    section = file.values.structure
    if section.surrogate is not None:
        surrogate = load(file.register_file("surrogate", section.surrogate))
        if not isinstance(surrogate, Surrogate):
            raise InputError(f"surrogate must name a saved Surrogate, got a {type(surrogate).__name__}")
        return surrogate
    return build_structure(file)


def _name_surrogate_points(file: StudyFile, surrogate: Surrogate) -> tuple[str, ...]:
    with file.wrap_section_errors("damage"):
        file.values.damage.reject_keys(["max_severity", "max_zones", "scenarios"], "with a saved surrogate")
    section = file.values.sensors or SensorsSection()
    with file.wrap_section_errors("sensors"):
        section.reject_keys(
            ["nodes", "direction", "dofs"], "with a saved surrogate, whose points are the candidates"
        )
        return validate_names("names", section.get_values().get("names"), surrogate.n_points, "candidate")


def _tabulate_structure(
    file: StudyFile, structure: Structure, progress: Progress | None
) -> tuple[Surrogate, tuple[str, ...]]:
    """Return the modes at the sensor candidates, and the candidates' names."""
    dofs, names = locate_candidates(file, structure)
    with file.wrap_section_errors("damage"):
        scenarios = _build_scenarios(file.values.damage, structure.n_zones)
        max_severity = file.values.damage.get_values().get("max_severity", 1.0)
        max_severity = validate_float("max_severity", max_severity, minimum=1e-3, maximum=1)
    with file.wrap_section_errors("structure"):
        surrogate = Surrogate.from_structure(
            structure,
            dofs,
            scenarios=scenarios,
            max_severity=max_severity,
            progress=progress,
            **file.values.structure.get_values(["n_modes"]),
        )
    return surrogate, names


def locate_candidates(file: StudyFile, structure: Structure) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return the degree of freedom and the name of each sensor candidate."""
    section = file.values.sensors
    if section is None:
        raise file.source.make_error("the section [sensors] is missing")
    with file.wrap_section_errors("sensors"):
        if isinstance(structure, Frame):
            section.reject_keys(["dofs"], "with a frame: give nodes and direction")
            section.require_keys("nodes")
            validate_index_array("nodes", section.nodes or (), len(structure.nodes))
        if section.nodes is None or not structure.has_nodes:
            dofs, default_names = _locate_rows(section, structure)
        else:
            dofs, default_names = _locate_nodes(section, structure)
        return dofs, validate_names(
            "names", section.get_values().get("names", default_names), len(dofs), "candidate"
        )


def _locate_rows(section: SensorsSection, structure: Structure) -> tuple[np.ndarray, list[str]]:
    if not structure.has_nodes:
        section.reject_keys(["nodes", "direction"], "with matrices that have no dof_map: give dofs")
    section.reject_keys(["direction"], "without nodes")
    section.require_keys("dofs")
    rows = validate_index_array("dofs", section.dofs or (), len(structure.row_dofs), unique=True)
    dofs = structure.row_dofs[rows]
    if dofs.min() < 0:
        raise InputError(f"dofs must not list a supported or empty row, got {rows[dofs.argmin()]}")
    return dofs, [f"dof{row}" for row in rows]


def _locate_nodes(section: SensorsSection, structure: Structure) -> tuple[np.ndarray, list[str]]:
    section.reject_keys(["dofs"], "with nodes")
    if structure.vertical_direction is None:
        section.require_keys("direction")
    nodes = section.nodes or []
    directions = _list_directions(section, structure)
    with _prefix_errors("nodes and direction do not fit the structure"):
        dofs = structure.dofs(nodes, directions)
    if len(set(dofs)) < len(dofs):
        raise InputError("nodes must not list a node twice in one direction")
    return dofs, [f"node{int(node)}_{axis}" for node, axis in zip(nodes, directions, strict=True)]


def _list_directions(section: SensorsSection, structure: Structure) -> list[str]:
    direction: Any = section.get_values().get("direction", structure.vertical_direction)
    return direction if isinstance(direction, list) else [direction] * len(section.nodes or ())


def _build_scenarios(section: DamageSection, n_zones: int) -> np.ndarray:
    if section.scenarios is None:
        return damage_scenarios(n_zones, **section.get_values(["max_zones"]))
    try:
        return damage_scenarios(n_zones, listed=section.scenarios)
    except InputError as error:
        raise InputError(str(error).replace("listed", "scenarios")) from None


def _build_noise(file: StudyFile, surrogate: Surrogate, candidate_names: tuple[str, ...]) -> Noise:
    section = file.values.noise or NoiseSection()
    if section.measurements is not None:
        path = file.register_file("measurements", section.measurements)
        return _estimate_noise(path, surrogate, candidate_names)
    if section.covariance is not None:
        matrix = read_matrix(file, "covariance", section.covariance).values
        return Noise("covariance", covariance=matrix.toarray() if hasattr(matrix, "toarray") else matrix)
    model: Any = section.resolve_model()
    options = section.get_values(NOISE_KEYS[model or "fixed"])
    return (
        Noise(model, records=RecordSettings(**options))
        if model == "identification"
        else Noise(model, **options)
    )


def _estimate_noise(path: Path, surrogate: Surrogate, candidate_names: tuple[str, ...]) -> Noise:
    from modalcore.io.study_modes import read_measured_modes

    layout = Noise().build_layout(surrogate, np.arange(surrogate.n_points))
    paired_modes = []
    for measurement in read_measured_modes(path, candidate_names):
        with _prefix_errors(f"measurements: {measurement.name}"):
            modes = layout.pair(2 * np.pi * measurement.frequencies, measurement.shapes)
            is_missing = np.isnan(modes[0])
            if is_missing.any():
                raise InputError(f"mode {is_missing.argmax() + 1} is not among its modes")
        paired_modes.append(modes)
    stacked_modes = np.array(paired_modes)
    with _prefix_errors("measurements"):
        return Noise.from_measurements(stacked_modes[:, 0].real, stacked_modes[:, 1:])


def _build_failure_function(
    file: StudyFile, model: Structure | Surrogate, surrogate: Surrogate
) -> FailureProbability | None:
    if file.values.failure is None:
        return None
    from modalcore.structures import failure_probability

    options = file.values.failure.get_values()

    def compute_probability(scenario: np.ndarray, severity: np.ndarray) -> np.ndarray:
        severities, columns = np.unique(severity, return_inverse=True)
        with file.wrap_section_errors("failure"):
            if not isinstance(model, Frame) or surrogate.scenarios is None:
                raise InputError("needs a frame in [structure], with nodes and elements")
            return failure_probability(model, surrogate.scenarios, severities, **options)[scenario, columns]

    return compute_probability


def _build_geometry(model: Structure | Surrogate, sensors: SensorsSection | None) -> LayoutGeometry | None:
    if not isinstance(model, Frame) or sensors is None:
        return None
    candidates = model.nodes[np.array(sensors.nodes, dtype=np.intp)]
    is_held = np.count_nonzero(model.is_supported, axis=1) > 0
    is_held[[spring.node for spring in model.springs if spring.other_node is None]] = True
    return LayoutGeometry(
        model.nodes[model.elements],
        model.element_zone < model.n_zones,
        candidates,
        model.nodes[is_held],
        tuple(_list_directions(sensors, model)),
    )


@contextmanager
def _prefix_errors(prefix: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{prefix}: {error}") from None
