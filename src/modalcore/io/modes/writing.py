"""Export of identified modes to a universal file."""

from __future__ import annotations

import numpy as np

from modalcore._core.extras import import_extra
from modalcore._core.files import PathLike
from modalcore._core.output_kinds import REPORT_FOOTER
from modalcore._core.outputs import stage_output_file
from modalcore._core.validation import validate_float_array
from modalcore.errors import InputError
from modalcore.io.geometry import SensorGeometry
from modalcore.modal.identified import IdentifiedModes

_COMPLEX_EIGENVALUE = 3
_TRANSLATION_VECTOR = 2
_DISPLACEMENT = 8


def write_uff_modes(
    path: PathLike, modes: IdentifiedModes, *, geometry: SensorGeometry | None = None, force: bool = False
) -> None:
    """Write modes as universal datasets 55, with complex eigenvalues and shapes. It needs the ``io`` extra.

    Parameters
    ----------
    path : path-like
        The file, by convention with the suffix ``.uff``.
    modes : IdentifiedModes
        Channels that are NaN in any shape are omitted. Absent damping ratios are written as 0.
    geometry : SensorGeometry, optional
        Its positions become dataset 15, numbered in the order of the channels. Sensors at one position
        share a node, and unmeasured components are 0. By default, channel i is component z of node i.
    force : bool, default False
        Replace `path` even if it is not an earlier export.

    Raises
    ------
    InputError
        If there is no mode or no complete channel, or two sensors have one position and axis.

    Examples
    --------
    >>> modes = mc.modal.IdentifiedModes("test", np.array([4.0]), np.array([[0.5], [1.0]]))
    >>> mc.io.write_uff_modes("modes.uff", modes)
    >>> mc.read_modes("modes.uff").frequencies.round(3).tolist()
    [4.0]
    """
    pyuff = import_extra("pyuff", "io")
    frequencies = validate_float_array("frequencies", modes.frequencies, ("n_modes",), finite=True)
    shapes = validate_float_array(
        "shapes", modes.shapes, ("n_channels", len(frequencies)), allow_complex=True
    )
    damping_ratios = np.zeros(len(frequencies))
    if modes.damping_ratios is not None:
        damping_ratios = validate_float_array("damping_ratios", modes.damping_ratios, frequencies.shape)
    damping_ratios = np.nan_to_num(damping_ratios)
    rows = np.flatnonzero(np.isfinite(shapes).all(axis=1))
    if not (len(frequencies) and len(rows)):
        raise InputError("modes must have at least one mode, and one channel without NaN")

    datasets = []
    nodes = np.arange(len(shapes))
    directions = np.tile([0.0, 0.0, 1.0], (len(shapes), 1))
    if geometry is not None:
        geometry = geometry.select(modes.channels or [str(index + 1) for index in nodes])
        node_by_position: dict[tuple[float, ...], int] = {}
        positions = map(tuple, geometry.coordinates.tolist())
        nodes = np.array(
            [node_by_position.setdefault(position, len(node_by_position)) for position in positions]
        )
        directions = geometry.directions
        if len(np.unique(np.column_stack([nodes, np.abs(directions)]), axis=0)) < len(nodes):
            raise InputError("geometry must not give two channels the same position and axis")
        x, y, z = np.array(list(node_by_position)).T
        datasets.append({"type": 15, "node_nums": np.arange(1, len(x) + 1), "x": x, "y": y, "z": z})
    values = np.zeros((nodes.max() + 1, 3, len(frequencies)), np.complex128)
    np.add.at(values, nodes[rows], directions[rows, :, None] * shapes[rows, None])
    written_nodes = np.unique(nodes[rows])
    eigenvalues = 2 * np.pi * frequencies * (-damping_ratios + 1j * np.sqrt(1 - damping_ratios**2))
    for index, eigenvalue in enumerate(eigenvalues):
        datasets.append(
            {
                "type": 55,
                "id1": f"Mode {index + 1}",
                "id5": REPORT_FOOTER,
                "analysis_type": _COMPLEX_EIGENVALUE,
                "data_ch": _TRANSLATION_VECTOR,
                "spec_data_type": _DISPLACEMENT,
                "load_case": 1,
                "mode_n": index + 1,
                "eig": eigenvalue,
                "node_nums": written_nodes + 1,
                **{f"r{axis + 1}": values[written_nodes, axis, index] for axis in range(3)},
            }
        )
    # The geometry goes last, so that the mark of our own exports is at the start of the file.
    datasets.sort(key=lambda dataset: dataset["type"] == 15)
    with stage_output_file(path, "universal file", force=force) as temporary_path:
        pyuff.UFF(str(temporary_path)).write_sets(datasets, mode="overwrite")
