"""Matrices of two-node bars and Euler-Bernoulli beams, in a plane or in space.

In space, each end has the local degrees of freedom (u, v, w, L rx, L ry, L rz), where u is along the
element and L is its length. The element has six deformations: the elongation, each end's rotation from
the chord about local z, the same about local y, and the twist. A plane element keeps (u, v, L rz) and
the first three deformations. The stiffness matrix is `deformation.T @ section_stiffness @ deformation`,
so an end release changes the section stiffness, and the displacement field under the mass.
"""

from __future__ import annotations

from typing import Literal

import numpy as np

from modalcore.errors import InputError

MassMatrixKind = Literal["consistent", "lumped"]
NODE_DIRECTIONS = {2: ("x", "y", "r"), 3: ("x", "y", "z", "rx", "ry", "rz")}
"""The names of a node's translations and rotations, by the number of axes."""

_LOCAL_DOFS = {2: [0, 1, 5, 6, 7, 11], 3: list(range(12))}
_DEFORMATION = np.array(
    [
        [-1, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0],
        [0, 1, 0, 0, 0, 1, 0, -1, 0, 0, 0, 0],
        [0, 1, 0, 0, 0, 0, 0, -1, 0, 0, 0, 1],
        [0, 0, -1, 0, 1, 0, 0, 0, 1, 0, 0, 0],
        [0, 0, -1, 0, 0, 0, 0, 0, 1, 0, 1, 0],
        [0, 0, 0, -1, 0, 0, 0, 0, 0, 1, 0, 0],
    ]
)
_BENDING_STIFFNESS = np.array([[4.0, 2.0], [2.0, 4.0]])
_BOWING_STIFFNESS = np.array([[4.0, -1.0], [-1.0, 4.0]]) / 30
_MIN_ORIENTATION_SINE = 1e-6

# Mass matrices of an element of unit mass, without the rotary inertia of its section.
_TRANSLATIONS = np.diag([1, 1, 1, 0, 0, 0])
_LUMPED_MASS = np.kron(np.eye(2), _TRANSLATIONS) / 2
_BAR_MASS = np.kron([[2, 1], [1, 2]], _TRANSLATIONS) / 6
# The same for a unit moment of inertia about the element's axis, at unit length.
_TWIST = np.diag([0, 0, 0, 1, 0, 0])
_TORSIONAL_MASS = {
    "lumped": np.kron(np.eye(2), _TWIST) / 2,
    "consistent": np.kron([[2, 1], [1, 2]], _TWIST) / 6,
}


def _build_beam_mass() -> np.ndarray:
    bending = np.array([[156, 22, 54, -13], [22, 4, 13, -3], [54, 13, 156, -22], [-13, -3, -22, 4]])
    slope_signs = np.array([1, -1, 1, -1])  # ry is minus the slope of w
    mass = np.zeros((12, 12))
    mass[np.ix_([0, 6], [0, 6])] = [[140, 70], [70, 140]]
    mass[np.ix_([1, 5, 7, 11], [1, 5, 7, 11])] = bending
    mass[np.ix_([2, 4, 8, 10], [2, 4, 8, 10])] = bending * np.outer(slope_signs, slope_signs)
    return (1 / 420) * mass


_BEAM_MASS = _build_beam_mass()


class LineElements:
    """The geometry of straight two-node elements, and their matrices in global axes.

    Parameters
    ----------
    spans : ndarray, shape (n_elements, n_axes)
        The vector from each element's first node to its second, with 2 or 3 axes.
    orientations : ndarray, shape (3,) or (n_elements, 3), optional
        In space, a vector in each element's local x-z plane. By default the global z axis, and the
        global x axis for an element along z.
    is_released : ndarray of bool, shape (n_elements, n_element_dofs), optional
        The local degrees of freedom in which an end is not connected to its node.

    Attributes
    ----------
    lengths : ndarray, shape (n_elements,)
    deformation : ndarray, shape (n_elements, n_deformations, n_element_dofs)
        Maps the end displacements in global axes to the deformations: (3, 6) in a plane, (6, 12) in space.
    """

    def __init__(
        self, spans: np.ndarray, orientations: np.ndarray | None = None, is_released: np.ndarray | None = None
    ) -> None:
        self.n_axes = spans.shape[1]
        self.lengths = np.hypot.reduce(spans, axis=1)
        if not self.lengths.all():
            raise InputError(f"element {self.lengths.argmin()} has no length: its nodes coincide")
        local_axes = _compute_local_axes(spans / self.lengths[:, None], orientations)
        self._to_local = _compute_transformations(local_axes, self.lengths)
        local_dofs = _LOCAL_DOFS[self.n_axes]
        n_deformations = len(local_dofs) // 2
        local_deformation = _DEFORMATION[np.ix_(range(n_deformations), local_dofs)]
        self.deformation = local_deformation @ self._to_local
        self.deformation[:, 1:] /= self.lengths[:, None, None]
        # For each pattern of releases: its elements, and the map to the deformations that they take up.
        self._releases: list[tuple[np.ndarray, np.ndarray]] = []
        if is_released is not None:
            self._condense_releases(is_released, local_deformation)

    def _condense_releases(self, is_released: np.ndarray, local_deformation: np.ndarray) -> None:
        """Let each released end move to where its force is zero, by static condensation."""
        unit_section = np.eye(len(local_deformation))
        for ends in self._list_bending_slices():
            unit_section[ends, ends] = _BENDING_STIFFNESS
        for pattern in np.unique(is_released[is_released.any(axis=1)], axis=0):
            elements = np.flatnonzero((is_released == pattern).all(axis=1))
            released = local_deformation[:, pattern]
            slip = np.linalg.solve(released.T @ unit_section @ released, released.T @ unit_section)
            slip = slip.round(12)  # its entries are multiples of 1/2, and a released force must be exactly 0
            self._to_local[np.ix_(elements, pattern)] -= slip @ local_deformation @ self._to_local[elements]
            self._releases.append((elements, np.eye(len(unit_section)) - released @ slip))

    def _list_bending_slices(self) -> list[slice]:
        return [slice(1 + 2 * plane, 3 + 2 * plane) for plane in range(self.n_axes - 1)]

    def _apply_releases(self, sections: np.ndarray) -> np.ndarray:
        for elements, projection in self._releases:
            sections[elements] = projection.T @ sections[elements] @ projection
        return sections

    def compute_section_stiffness(
        self, axial: np.ndarray, bending: np.ndarray, torsional: np.ndarray | float = 0.0
    ) -> np.ndarray:
        """Return the matrices that map the deformations to the axial force, end moments and torque.

        `axial` is EA and `torsional` is GJ, each `(n_elements,)`. `bending (n_elements, n_axes - 1)` is
        EI about local z and, in space, about local y.
        """
        n_elements, n_deformations, _ = self.deformation.shape
        stiffness = np.zeros((n_elements, n_deformations, n_deformations))
        stiffness[:, 0, 0] = axial / self.lengths
        for ends, rigidity in zip(self._list_bending_slices(), bending.T, strict=True):
            stiffness[:, ends, ends] = (rigidity / self.lengths)[:, None, None] * _BENDING_STIFFNESS
        if self.n_axes == 3:
            stiffness[:, 5, 5] = torsional / self.lengths
        return self._apply_releases(stiffness)

    def compute_geometric_stiffness(self, is_beam: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return what a unit tension adds to the section stiffness, and to the stiffness matrices.

        The first is due to a beam's bowing between its ends. The second adds the rotation of the chord.
        """
        n_elements, n_deformations, n_element_dofs = self.deformation.shape
        bowing = np.zeros((n_elements, n_deformations, n_deformations))
        for ends in self._list_bending_slices():
            bowing[:, ends, ends] = (self.lengths * is_beam)[:, None, None] * _BOWING_STIFFNESS
        bowing = self._apply_releases(bowing)
        transverse_dofs = np.arange(1, self.n_axes)
        sway = self._to_local[:, transverse_dofs + n_element_dofs // 2] - self._to_local[:, transverse_dofs]
        chord_stiffness = sway.swapaxes(1, 2) @ sway / self.lengths[:, None, None]
        return bowing, self.compute_stiffness(bowing) + chord_stiffness

    def compute_stiffness(self, section_stiffness: np.ndarray) -> np.ndarray:
        """Return the stiffness matrices `(n_elements, n_element_dofs, n_element_dofs)`."""
        return self.deformation.swapaxes(1, 2) @ section_stiffness @ self.deformation

    def compute_mass(
        self,
        mass_per_length: np.ndarray,
        is_beam: np.ndarray,
        kind: MassMatrixKind,
        torsional_inertia: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return the mass matrices `(n_elements, n_element_dofs, n_element_dofs)`."""
        block = np.ix_(_LOCAL_DOFS[self.n_axes], _LOCAL_DOFS[self.n_axes])
        if kind == "lumped":
            unit_mass = _LUMPED_MASS[block]
        elif is_beam.all():
            unit_mass = _BEAM_MASS[block]
        else:
            unit_mass = np.where(is_beam[:, None, None], _BEAM_MASS[block], _BAR_MASS[block])
        masses = mass_per_length * self.lengths
        to_global = self._to_local.swapaxes(1, 2)
        matrices = to_global @ unit_mass @ self._to_local
        matrices *= masses[:, None, None]
        if torsional_inertia is not None:
            inertias = torsional_inertia * is_beam / self.lengths
            matrices += inertias[:, None, None] * (to_global @ _TORSIONAL_MASS[kind] @ self._to_local)
        return matrices


def _compute_local_axes(x_axes: np.ndarray, orientations: np.ndarray | None) -> np.ndarray:
    """Return `(n_elements, n_axes, n_axes)` matrices whose rows are the local axes."""
    if x_axes.shape[1] == 2:
        cosine, sine = x_axes.T
        return np.stack([x_axes, np.column_stack([-sine, cosine])], axis=1)
    if orientations is None:
        is_along_z = np.hypot(x_axes[:, :1], x_axes[:, 1:2]) <= 2 * _MIN_ORIENTATION_SINE
        orientations = np.where(is_along_z, [1.0, 0.0, 0.0], [0.0, 0.0, 1.0])
    y_axes = np.cross(orientations, x_axes)
    norms = np.linalg.norm(y_axes, axis=1)
    is_parallel = norms <= _MIN_ORIENTATION_SINE * np.linalg.norm(orientations, axis=-1)
    if is_parallel.any():
        raise InputError(f"orientations must not be parallel to element {is_parallel.argmax()}")
    y_axes /= norms[:, None]
    return np.stack([x_axes, y_axes, np.cross(x_axes, y_axes)], axis=1)


def _compute_transformations(local_axes: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the matrices that map both ends' global displacements to the local degrees of freedom."""
    n_axes = local_axes.shape[1]
    n_directions = len(NODE_DIRECTIONS[n_axes])
    rotation_axes = local_axes if n_axes == 3 else 1.0
    matrices = np.zeros((len(lengths), 2 * n_directions, 2 * n_directions))
    for start in (0, n_directions):
        translations = slice(start, start + n_axes)
        rotations = slice(start + n_axes, start + n_directions)
        matrices[:, translations, translations] = local_axes
        matrices[:, rotations, rotations] = lengths[:, None, None] * rotation_axes
    return matrices
