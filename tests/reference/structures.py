"""Example structures, and literal versions of the eigensolve, MAC and modal features."""

import numpy as np
from scipy import linalg, sparse

from modalcore.structures import Frame


def build_cantilever(n_elements=4, **options):
    """With the defaults, the beam of the Bayes-risk case study."""
    arguments = {"bending_stiffness": 35.32056467, "node_mass": 1, "rotary_inertia": 4e-4} | options
    nodes = [[4 * i / n_elements, 0] for i in range(n_elements + 1)]
    elements = [[i, i + 1] for i in range(n_elements)]
    return Frame(nodes, elements, supports={0: "fixed"}, axial_stiffness=None, **arguments)


def build_truss_bridge(n_bays=26, n_zones=20, **options):
    """A steel Warren truss on a pin and a roller, with its deck on the first `n_bays + 1` nodes."""
    deck = [[4.0 * i, 0] for i in range(n_bays + 1)]
    top = [[4.0 * i + 2, 6] for i in range(n_bays)]
    elements = []
    for i in range(n_bays):
        apex = n_bays + 1 + i
        elements += [[i, i + 1], [i, apex], [apex, i + 1]]
        if i < n_bays - 1:
            elements.append([apex, apex + 1])
    arguments = {
        "axial_stiffness": 4e9,
        "mass_per_length": 160,
        "node_mass": [4e3] * len(deck) + [0] * len(top),
    }
    arguments["zones"] = np.array_split(np.arange(len(elements)), n_zones)
    return Frame(deck + top, elements, supports={0: "pinned", n_bays: "roller"}, **arguments | options)


def solve_modes_directly(structure, loss, n_modes):
    matrices = structure.mass, structure.stiffness(loss)
    inverse_squares, vectors = linalg.eigh(*(m.toarray() if sparse.issparse(m) else m for m in matrices))
    omega = inverse_squares[::-1][:n_modes] ** -0.5
    return omega, vectors[:, ::-1][:, :n_modes] * omega


def mac(a, b):
    """Return the MAC of two matrices, or of two vectors."""
    if np.ndim(a) == 2:
        return np.array([[mac(x, y) for y in np.transpose(b)] for x in np.transpose(a)])
    a = np.asarray(a, complex)
    b = np.asarray(b, complex)
    return abs(np.vdot(a, b)) ** 2 / (np.vdot(a, a).real * np.vdot(b, b).real)


def modal_features(omega, shapes, reference):
    """Return the features of one sample."""
    omega = np.asarray(omega, float)
    shapes = np.asarray(shapes, complex)
    macs = [mac(healthy, shape) for healthy, shape in zip(reference.T, shapes.T, strict=True)]
    scaled_shapes = shapes / abs(shapes).max(axis=0)
    matrix = sum(
        np.outer(shape, shape.conj()) / w**2 for w, shape in zip(omega, scaled_shapes.T, strict=True)
    )
    return np.array([*omega, *macs, np.mean(macs), np.trace(matrix).real])


def build_grillage(n_girders=5, n_stations=121, n_zones_per_girder=4, **options):
    """A 60 m deck over two unequal spans. With the defaults it has 1,800 degrees of freedom and 20 zones."""
    grid = np.arange(n_girders * n_stations).reshape(n_girders, n_stations)
    nodes = [[x, 3.0 * girder, 0] for girder in range(n_girders) for x in np.linspace(0, 60, n_stations)]
    girders = np.column_stack([grid[:, :-1].ravel(), grid[:, 1:].ravel()])
    stations = slice(None, None, (n_stations - 1) // 12)
    cross_beams = np.column_stack([grid[:-1, stations].ravel(), grid[1:, stations].ravel()])
    arguments = {
        "supports": dict.fromkeys(grid[:, [0, (n_stations - 1) * 5 // 12, -1]].ravel().tolist(), "roller"),
        "bending_stiffness": [8e9] * len(girders) + [1e9] * len(cross_beams),
        "torsional_stiffness": 4e8,
        "mass_per_length": [2500] * len(girders) + [500] * len(cross_beams),
        "zones": np.split(np.arange(len(girders)), n_girders * n_zones_per_girder),
    }
    return Frame(nodes, np.vstack([girders, cross_beams]), axial_stiffness=None, **arguments | options)
