"""Vibration modes of a thin rectangular plate."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, get_args

import numpy as np

from modalcore._core.threads import run_interruptibly
from modalcore._core.validation import (
    check_memory,
    validate_float,
    validate_float_array,
    validate_int,
    validate_option,
)
from modalcore.errors import InputError
from modalcore.modal.model import ModalModel
from modalcore.structures.direct import factorize

Component = Literal["x", "y", "z", "strain_x", "strain_y", "strain_xy", "stress_x", "stress_y", "stress_xy"]
Edge = Literal["x=0", "x=width", "y=0", "y=length"]
COMPONENTS = get_args(Component)
EDGES = get_args(Edge)
MAX_ELEMENTS = 250_000
_DEFAULT_ELEMENT_COUNT = 3200


class _HermiteMesh:
    """Cubic Hermite elements along one axis. Each node has a value, and a slope times the element size."""

    def __init__(self, span: float, n_elements: int, n_restrained: tuple[int, int]) -> None:
        import skfem

        basis = skfem.Basis(skfem.MeshLine(np.arange(n_elements + 1.0)), skfem.ElementLineHermite())
        self.element_size = span / n_elements
        self.n_nodes = n_elements + 1
        restrained = [*range(n_restrained[0]), *range(2 * n_elements, 2 * n_elements + n_restrained[1])]
        self.free_dofs = np.setdiff1d(np.arange(2 * self.n_nodes), restrained)

        def assemble_form(integrand: Callable[..., Any], n_derivatives: int) -> Any:
            matrix = skfem.BilinearForm(integrand).assemble(basis)
            return matrix[self.free_dofs][:, self.free_dofs] * self.element_size ** (1 - n_derivatives)

        self.mass = assemble_form(lambda u, v, _: u * v, 0)
        self.slope = assemble_form(lambda u, v, _: u.grad[0] * v.grad[0], 2)
        self.bending = assemble_form(lambda u, v, _: u.hess[0, 0] * v.hess[0, 0], 4)
        self.coupling = assemble_form(lambda u, v, _: u.hess[0, 0] * v, 2)

    def build_derivative_operator(self, order: int) -> np.ndarray:
        """Return `(n_nodes, n_free_dofs)`: a derivative at the nodes. Curvature is the mean of both sides."""
        operator = np.zeros((self.n_nodes, 2 * self.n_nodes))
        if order < 2:
            operator[:, order::2] = np.eye(self.n_nodes)
        else:
            for node in range(self.n_nodes - 1):
                operator[node : node + 2, 2 * node : 2 * node + 4] += [[-6, -4, 6, -2], [6, 2, -6, 4]]
            operator[1:-1] /= 2
        return operator[:, self.free_dofs] / self.element_size**order


def _count_restraints(clamped: Sequence[str] | str | None, supported: Sequence[str] | str) -> dict[str, int]:
    """Return the number of restrained derivatives on each edge: 2 if clamped, 1 if supported, 0 if free."""
    if clamped is None:
        clamped = () if supported else "y=0"
    restraints = dict.fromkeys(EDGES, 0)
    for name, edges, n_restrained in (("supported", supported, 1), ("clamped", clamped, 2)):
        for edge in [edges] if isinstance(edges, str) else edges:
            if restraints[validate_option(name, edge, EDGES)]:
                raise InputError(f"an edge must be named once in clamped and supported, got {edge!r} twice")
            restraints[edge] = n_restrained
    return restraints


def _resolve_mesh(mesh: tuple[int, int] | None, width: float, length: float) -> tuple[int, int]:
    """Return the number of elements along x and along y."""
    if mesh is None:
        element_size = np.sqrt(width * length / _DEFAULT_ELEMENT_COUNT)
        mesh = (max(4, round(width / element_size)), max(4, round(length / element_size)))
    counts = validate_float_array("mesh", mesh, (2,))
    n_elements_x = validate_int("mesh", counts[0], maximum=2000)
    n_elements_y = validate_int("mesh", counts[1], maximum=2000)
    validate_int("the number of elements in mesh", n_elements_x * n_elements_y, maximum=MAX_ELEMENTS)
    return n_elements_x, n_elements_y


def _solve_plate_modes(
    x_mesh: _HermiteMesh, y_mesh: _HermiteMesh, poisson_ratio: float, n_modes: int, shift: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the lowest dimensionless eigenvalues and their vectors.

    Bogner-Fox-Schmit elements are tensor products of the two meshes, so the matrices are Kronecker products.
    """
    from scipy import sparse
    from scipy.sparse.linalg import LinearOperator, eigsh

    mass = sparse.kron(y_mesh.mass, x_mesh.mass)
    coupling = sparse.kron(y_mesh.coupling, x_mesh.coupling.T)
    twist = sparse.kron(y_mesh.slope, x_mesh.slope)
    stiffness = sparse.kron(y_mesh.bending, x_mesh.mass) + sparse.kron(y_mesh.mass, x_mesh.bending)
    stiffness += poisson_ratio * (coupling + coupling.T) + 2 * (1 - poisson_ratio) * twist
    inverse = LinearOperator(mass.shape, factorize(stiffness - shift * mass).solve, dtype=float)
    grid_shape = (len(y_mesh.free_dofs), len(x_mesh.free_dofs))
    mass_operator = LinearOperator(
        mass.shape, lambda vector: y_mesh.mass @ vector.reshape(grid_shape) @ x_mesh.mass, dtype=float
    )
    start_vector = np.random.default_rng(0).normal(size=mass.shape[0])
    eigenvalues, vectors = eigsh(
        stiffness, n_modes, mass_operator, sigma=shift, OPinv=inverse, v0=start_vector, tol=1e-11
    )
    order = np.argsort(eigenvalues)
    return eigenvalues[order], vectors[:, order] * np.sign(start_vector @ vectors[:, order])


def _get_derivative_terms(
    component: str, plane_modulus: float, poisson_ratio: float
) -> dict[tuple[int, int], float]:
    """Return a component as a sum of derivatives of the deflection: {(order in x, order in y): factor}."""
    terms: dict[str, dict[tuple[int, int], float]] = {
        "x": {(1, 0): 1},
        "y": {(0, 1): 1},
        "z": {(0, 0): 1},
        "strain_x": {(2, 0): 1},
        "strain_y": {(0, 2): 1},
        "strain_xy": {(1, 1): 2},
        "stress_x": {(2, 0): plane_modulus, (0, 2): poisson_ratio * plane_modulus},
        "stress_y": {(0, 2): plane_modulus, (2, 0): poisson_ratio * plane_modulus},
        "stress_xy": {(1, 1): (1 - poisson_ratio) * plane_modulus},
    }
    return terms[component]


def plate_model(
    width: float,
    length: float,
    thickness: float,
    *,
    n_modes: int = 50,
    youngs_modulus: float = 70e9,
    poisson_ratio: float = 0.33,
    density: float = 2700.0,
    mesh: tuple[int, int] | None = None,
    clamped: Sequence[Edge] | Edge | None = None,
    supported: Sequence[Edge] | Edge = (),
    components: Sequence[Component] = ("z",),
) -> ModalModel:
    """Compute the mass-normalised modes of a Kirchhoff plate, by default aluminium and clamped at y = 0.

    Parameters
    ----------
    width, length, thickness : float
        The dimensions along x, y and z, in metres or any units consistent with the material's.
    n_modes : int, default 50
        The number of modes.
    youngs_modulus : float, default 70e9
        In Pa.
    poisson_ratio : float, default 0.33
        Above -1 and at most 0.5.
    density : float, default 2700
        In kg/m^3.
    mesh : tuple of int, optional
        The number of elements along x and y. By default about 3,200 square elements.
    clamped, supported : str or sequence of str, optional
        Edges among "x=0", "x=width", "y=0" and "y=length". Other edges are free. If neither is given,
        "y=0" is clamped.
    components : sequence of str, default ("z",)
        The rows to return, one block of all nodes for each. "z" is the deflection; "x", "y", "strain_x",
        "strain_y", "strain_xy" (engineering shear), "stress_x", "stress_y" and "stress_xy" are on the
        upper surface.

    Returns
    -------
    ModalModel
        Shapes ``(n_components * n_nodes, n_modes)``, omega in rad/s, coordinates and "quad" cells.

    Raises
    ------
    InputError
        If an argument is out of range, or the mesh has more than 250,000 elements.

    Examples
    --------
    >>> model = mc.plate_model(0.2, 0.4, 0.0025, n_modes=2, mesh=(8, 16))
    >>> model.frequencies.round().tolist()
    [13.0, 56.0]
    """
    validate_float("width", width, above=0)
    validate_float("length", length, above=0)
    validate_float("thickness", thickness, above=0)
    validate_float("youngs_modulus", youngs_modulus, above=0)
    validate_float("density", density, above=0)
    poisson_ratio = validate_float("poisson_ratio", poisson_ratio, above=-1, maximum=0.5)
    names = [validate_option("components", name, COMPONENTS) for name in np.atleast_1d(components).tolist()]
    validate_int("the number of components", len(names))
    restraints = _count_restraints(clamped, supported)
    n_elements_x, n_elements_y = _resolve_mesh(mesh, width, length)
    x_mesh = _HermiteMesh(width / length, n_elements_x, (restraints["x=0"], restraints["x=width"]))
    y_mesh = _HermiteMesh(1.0, n_elements_y, (restraints["y=0"], restraints["y=length"]))
    n_dofs = len(x_mesh.free_dofs) * len(y_mesh.free_dofs)
    n_modes = validate_int("n_modes for this mesh", n_modes, maximum=min(n_dofs - 1, 2000))
    check_memory("the modes", 8 * n_dofs * n_modes * (4 + len(names)), advice="reduce n_modes")

    shift = -100 * min(1, length / width) ** 4  # negative, so that a free plate can be factorized too
    eigenvalues, vectors = run_interruptibly(
        lambda: _solve_plate_modes(x_mesh, y_mesh, poisson_ratio, n_modes, shift)
    )
    # A supported edge removes two of the three rigid-body modes, and a clamped edge all three.
    n_rigid_body_modes = max(0, 3 - sum(count + 1 for count in restraints.values() if count))
    eigenvalues[:n_rigid_body_modes] = 0

    area_density = density * thickness
    plane_modulus = youngs_modulus / (1 - poisson_ratio**2)
    omega = np.sqrt(eigenvalues * plane_modulus * thickness**3 / 12 / area_density) / length**2
    dof_grids = vectors.T.reshape(n_modes, len(y_mesh.free_dofs), -1) / (np.sqrt(area_density) * length)

    def compute_surface_derivative(order_x: int, order_y: int) -> np.ndarray:
        """Return the nodal deflection, or a derivative of it times the -t/2 of the upper surface."""
        x_operator = x_mesh.build_derivative_operator(order_x)
        nodal_values = y_mesh.build_derivative_operator(order_y) @ dof_grids @ x_operator.T
        surface_factor = -thickness / 2 if order_x + order_y else 1
        return surface_factor * nodal_values.reshape(n_modes, -1).T / length ** (order_x + order_y)

    blocks = []
    for name in names:
        terms = _get_derivative_terms(name, plane_modulus, poisson_ratio)
        blocks.append(sum(factor * compute_surface_derivative(*orders) for orders, factor in terms.items()))

    x, y = np.meshgrid(np.linspace(0, width, n_elements_x + 1), np.linspace(0, length, n_elements_y + 1))
    nodes = np.arange(x.size).reshape(x.shape)
    corners = (nodes[:-1, :-1], nodes[:-1, 1:], nodes[1:, 1:], nodes[1:, :-1])
    return ModalModel(
        np.vstack(blocks),
        omega,
        np.tile(np.column_stack([x.ravel(), y.ravel()]), (len(names), 1)),
        node_ids=np.tile(nodes.ravel(), len(names)),
        components=np.repeat(names, x.size),
        cells={"quad": np.stack(corners, axis=-1).reshape(-1, 4)},
    )
