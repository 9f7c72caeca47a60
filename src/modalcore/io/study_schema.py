"""The sections, keys and value types of a study file. The classes that they configure check the ranges."""

from collections.abc import Iterable
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from modalcore._core.names import normalize_label
from modalcore.errors import InputError

FRAME_KEYS = (
    "nodes",
    "elements",
    "axial_stiffness",
    "bending_stiffness",
    "lateral_bending_stiffness",
    "torsional_stiffness",
    "orientations",
    "releases",
    "springs",
    "torsional_inertia",
    "point_masses",
    "mass_per_length",
    "mass_matrix",
    "node_mass",
    "rotary_inertia",
    "zones",
)
MATRIX_KEYS = ("mass", "zone_stiffness", "base_stiffness", "dof_map", "fixed_dofs")
FILE_KEYS = {
    "structure": ("mass", "zone_stiffness", "base_stiffness", "dof_map"),
    "noise": ("covariance", "measurements"),
}
"""The keys of each section that may hold file names, other than that of a surrogate."""
NOISE_KEYS = {
    "fixed": ("frequency_cov", "shape_std"),
    "observability": ("frequency_cov", "shape_std", "factor"),
    "covariance": ("covariance", "measurements"),
    "identification": ("duration", "sensor_noise", "fs", "damping_ratio", "mode_amplitudes", "n_records"),
}


def _parse_node_keys(table: Any) -> Any:
    if not isinstance(table, dict) or not all(key.isdecimal() for key in table):
        return table  # the field's type rejects it
    values = {int(key): value for key, value in table.items()}
    if len(values) < len(table):
        raise InputError("names a node twice")
    return values


def _normalize_springs(springs: Any) -> Any:
    tables = [{key.lower().replace("-", "_"): value for key, value in spring.items()} for spring in springs]
    for table in tables:
        if isinstance(table.get("direction"), str):
            table["direction"] = table["direction"].strip().lower()
    return tables


# Integers stay integers, since the digest of a study, which databases store, hashes the values as written.
_Number = Annotated[int, Field(gt=-(2**63), lt=2**63)] | float
_Keyword = Annotated[str, AfterValidator(lambda text: text.strip().lower())]
_Matrix = str | list[list[_Number]]
_Item = TypeVar("_Item")
_NonEmptyList = Annotated[list[_Item], Field(min_length=1)]

# Each description completes the error message "<key> must ...". None stands for an absent key.
Number = Annotated[_Number | None, Field(description="be a finite number")]
Numbers = Annotated[
    _Number | list[_Number] | None, Field(description="hold numbers: one, or a list in square brackets")
]
NumberList = Annotated[
    _NonEmptyList[_Number] | None, Field(description="hold numbers, as a non-empty list in square brackets")
]
Rows = Annotated[
    list[list[_Number]] | None, Field(description="be a list of rows of numbers, as in [[0, 1], [1, 2]]")
]
IndexGroups = Annotated[
    _NonEmptyList[_Number | list[_Number]] | None,
    Field(description="be a non-empty list of lists of indices, as in [[0, 1], [2]]"),
]
Matrix = Annotated[_Matrix | None, Field(description="be a file name in quotes or a list of rows of numbers")]
Matrices = Annotated[
    _NonEmptyList[_Matrix] | None, Field(description="be a non-empty list of file names or of matrices")
]
Text = Annotated[str | None, Field(description="be text in quotes")]
Keyword = Annotated[_Keyword | None, Field(description="be a keyword in quotes")]
Keywords = Annotated[
    _Keyword | list[_Keyword] | None, Field(description="be a keyword in quotes or a list of them")
]
Names = Annotated[list[str | _Number] | None, Field(description="be a list of names in quotes")]
Supports = Annotated[
    dict[int, _Keyword] | None,
    BeforeValidator(_parse_node_keys),
    Field(description='have a value for each node number, as in { 0 = "fixed" }'),
]
Loads = Annotated[
    dict[int, list[_Number]] | None,
    BeforeValidator(_parse_node_keys),
    Field(description="have a value for each node number, as in { 3 = [0, -1e3] }"),
]


Releases = Annotated[
    dict[int, list[_Keyword]] | None,
    BeforeValidator(_parse_node_keys),
    Field(description='have both ends for each element number, as in { 2 = ["pinned", ""] }'),
]
PointMasses = Annotated[
    dict[int, _Number | list[_Number]] | None,
    BeforeValidator(_parse_node_keys),
    Field(description="have a value for each node number, as in { 3 = 500 }"),
]
Springs = Annotated[
    list[dict[str, _Number | str]] | None,
    Field(description='be a list of tables, as in [{ node = 0, direction = "y", stiffness = 1e9 }]'),
    AfterValidator(_normalize_springs),
]
Vectors = Annotated[
    list[_Number] | list[list[_Number]] | None, Field(description="be [x, y, z], or a list of such rows")
]
DofMap = Annotated[
    str | list[list[_Number | str]] | None,
    Field(description='be a file name in quotes or a list of rows, as in [[7, "x"], [7, "y"]]'),
]
Factors = Annotated[
    dict[str, _Number] | None, Field(description='have a number for each parameter, as in { "zone 0" = 0.9 }')
]


class Section(BaseModel):
    """A TOML table whose keys are matched whatever their letter case and separators."""

    model_config = ConfigDict(
        strict=True, extra="forbid", frozen=True, defer_build=True, protected_namespaces=()
    )

    @model_validator(mode="before")
    @classmethod
    def _normalize_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        standard_keys = {normalize_label(key): key for key in cls.model_fields}
        values = {}
        for written_key, value in table.items():
            key = standard_keys.get(normalize_label(written_key), written_key)
            if key in values:
                raise InputError(f"{key} is given twice")
            values[key] = value
        return values

    def get_values(self, keys: Iterable[str] | None = None) -> dict[str, Any]:
        """Return the values that the file gives, of all keys or of `keys`."""
        keys = type(self).model_fields if keys is None else keys
        return {key: getattr(self, key) for key in keys if key in self.model_fields_set}

    def require_keys(self, *keys: str) -> None:
        """Raise an error unless the file gives all of `keys`."""
        missing_keys = [key for key in keys if key not in self.model_fields_set]
        if missing_keys:
            raise InputError(f"{missing_keys[0]} is missing")

    def reject_keys(self, keys: Iterable[str], reason: str) -> None:
        """Raise an error if the file gives any of `keys`, which would have no effect."""
        unused_keys = list(self.get_values(keys))
        if unused_keys:
            raise InputError(f"{unused_keys[0]} cannot be used {reason}")


class StructureSection(Section):
    """`[structure]`: a frame, matrices or a saved surrogate."""

    nodes: Rows = None
    elements: Rows = None
    supports: Supports = None
    axial_stiffness: Numbers = None
    bending_stiffness: Numbers = None
    lateral_bending_stiffness: Numbers = None
    torsional_stiffness: Numbers = None
    orientations: Vectors = None
    releases: Releases = None
    springs: Springs = None
    torsional_inertia: Numbers = None
    point_masses: PointMasses = None
    mass_per_length: Numbers = None
    mass_matrix: Keyword = None
    node_mass: Numbers = None
    rotary_inertia: Numbers = None
    zones: IndexGroups = None
    mass: Annotated[
        _Matrix | _Number | list[_Number] | None, Field(description="be a matrix or its file")
    ] = None
    zone_stiffness: Matrices = None
    base_stiffness: Matrix = None
    dof_map: DofMap = None
    fixed_dofs: NumberList = None
    factors: Factors = None
    surrogate: Text = None
    n_modes: Number = None
    zone_names: Names = None

    @model_validator(mode="after")
    def _check_variant(self) -> Self:
        if self.surrogate is not None:
            self.reject_keys(
                (*FRAME_KEYS, *MATRIX_KEYS, "supports", "factors", "n_modes"), "with a saved surrogate"
            )
        elif self.zone_stiffness is not None or (self.mass is not None and self.nodes is None):
            self.reject_keys(FRAME_KEYS, "with mass and stiffness matrices")
            self.require_keys("zone_stiffness", "mass", "n_modes")
        else:
            self.reject_keys(MATRIX_KEYS, "in a frame, whose masses are node_mass and mass_per_length")
            if self.axial_stiffness is None and self.bending_stiffness is None:
                raise InputError("axial_stiffness or bending_stiffness is needed")
            if not self.get_values(["node_mass", "mass_per_length", "point_masses"]):
                raise InputError("node_mass or mass_per_length is needed")
            self.require_keys("nodes", "elements", "n_modes")
            if not self.springs:
                self.require_keys("supports")
        return self


class SensorsSection(Section):
    """`[sensors]`: the sensor candidates."""

    nodes: NumberList = None
    direction: Keywords = None
    dofs: NumberList = None
    names: Names = None


class DamageSection(Section):
    """`[damage]`: the scenarios and their prior."""

    probability: Number
    severity: NumberList = None
    max_severity: Number = None
    max_zones: Number = None
    scenarios: IndexGroups = None
    scenario_weights: NumberList = None

    @model_validator(mode="after")
    def _check_variant(self) -> Self:
        if self.scenarios is not None:
            self.reject_keys(["max_zones"], "with a list of scenarios")
        return self


class NoiseSection(Section):
    """`[noise]`: the error of identified modes."""

    model: Keyword = None
    frequency_cov: Number = None
    shape_std: Number = None
    factor: Number = None
    covariance: Matrix = None
    measurements: Text = None
    duration: Number = None
    sensor_noise: Number = None
    fs: Number = None
    damping_ratio: Numbers = None
    mode_amplitudes: Numbers = None
    n_records: Number = None

    def resolve_model(self) -> str | None:
        """Return the noise model that the file names or implies, if any."""
        if self.model is not None:
            return self.model
        return next(
            (model for model in ("covariance", "identification") if self.get_values(NOISE_KEYS[model])), None
        )

    @model_validator(mode="after")
    def _check_variant(self) -> Self:
        model = self.resolve_model()
        if model is None:
            model = "fixed"
        if model not in NOISE_KEYS:
            raise InputError(f"model must be one of {', '.join(map(repr, NOISE_KEYS))}, got {model!r}")
        other_keys = [key for key in self.get_values() if key not in ("model", *NOISE_KEYS[model])]
        self.reject_keys(other_keys, f"with model = {model!r}")
        if self.measurements is not None:
            self.reject_keys(["covariance"], "with measurements")
        elif model == "covariance":
            self.require_keys("covariance")
        elif model == "identification":
            self.require_keys("duration")
        return self


class ModelErrorSection(Section):
    """`[model_error]`: how far the healthy structure may be from its model."""

    common_frequency_cov: Number = None
    frequency_cov: Number = None
    shape_std: Number = None
    zone_stiffness_cov: Number = None


class TemperatureSection(Section):
    """`[temperature]`: its distribution, and its effect on the frequencies."""

    mean: Number
    std: Number
    frequency_slope: Numbers


class CostsSection(Section):
    """`[costs]`: the cost of each outcome and of the sensors."""

    false_alarm: Number
    missed: Number
    repair: Number
    healthy: Number = None
    failure: Number = None
    system: Number = None
    sensor: Numbers = None


class FailureSection(Section):
    """`[failure]`: the static load and the strengths."""

    loads: Loads
    load_cov: Number
    strength_cov: Number
    axial_strength: Numbers = None
    bending_strength: Numbers = None
    lateral_bending_strength: Numbers = None
    torsional_strength: Numbers = None
    analysis: Keyword = None
    buckling_stiffness: Numbers = None
    effective_length: Numbers = None


class StudySchema(Section):
    """A whole study file."""

    name: Text = None
    costs: CostsSection
    damage: DamageSection
    structure: StructureSection
    sensors: SensorsSection | None = None
    noise: NoiseSection | None = None
    model_error: ModelErrorSection | None = None
    temperature: TemperatureSection | None = None
    failure: FailureSection | None = None


SECTIONS: dict[str, type[Section]] = {
    "structure": StructureSection,
    "sensors": SensorsSection,
    "damage": DamageSection,
    "noise": NoiseSection,
    "model_error": ModelErrorSection,
    "temperature": TemperatureSection,
    "costs": CostsSection,
    "failure": FailureSection,
}
