"""The frequencies of a space frame from OpenSees, given the arguments of `Frame`."""

import numpy as np
import pytest

DIRECTIONS = ["x", "y", "z", "rx", "ry", "rz"]


def import_opensees():
    """Return OpenSeesPy, or skip the test. Without the system's BLAS its import raises RuntimeError."""
    try:
        import openseespy.opensees
    except (ImportError, RuntimeError):
        pytest.skip("OpenSeesPy, or the system's BLAS and LAPACK, is not installed", allow_module_level=True)
    return openseespy.opensees


def solve_opensees_omega(ops, arguments, n_modes):
    """Supports and releases must list their directions with spaces. The masses are lumped or consistent."""
    n_elements = len(arguments["elements"])

    def get_property(name, element):
        return float(np.broadcast_to(arguments.get(name, 0), n_elements)[element])

    ops.wipe()
    ops.model("basic", "-ndm", 3, "-ndf", 6)
    nodes = np.array(arguments["nodes"], float)
    for node, position in enumerate(nodes):
        ops.node(node, *position)
    for node, support in arguments["supports"].items():
        ops.fix(node, *(int(direction in support.split()) for direction in DIRECTIONS))
    for node, (mass, *inertia) in arguments.get("point_masses", {}).items():
        ops.mass(node, mass, mass, mass, *inertia)

    is_consistent = arguments.get("mass_matrix", "consistent") == "consistent"
    for element, (start, end) in enumerate(np.array(arguments["elements"]).tolist()):
        axial = get_property("axial_stiffness", element)
        bending = get_property("bending_stiffness", element)
        density = get_property("mass_per_length", element)
        if not bending:
            ops.uniaxialMaterial("Elastic", element, axial)
            ops.element(
                "Truss", element, start, end, 1.0, element, "-rho", density, "-cMass", int(is_consistent)
            )
            continue
        ops.geomTransf(
            "Linear", element, *np.broadcast_to(arguments["orientations"], (n_elements, 3))[element].tolist()
        )
        # OpenSees takes the torsional inertia as density * J / A, so J is chosen to give it.
        polar_moment = get_property("torsional_inertia", element) / density * axial or 1.0
        shear_modulus = get_property("torsional_stiffness", element) / polar_moment
        section = [
            axial,
            1.0,
            shear_modulus,
            polar_moment,
            bending,
            get_property("lateral_bending_stiffness", element),
        ]
        options = ["-mass", density, *(["-cMass"] if is_consistent else [])]
        first, second = (text.split() for text in arguments.get("releases", {}).get(element, ("", "")))
        for axis in "yz":
            options += [f"-release{axis}", (f"r{axis}" in first) + 2 * (f"r{axis}" in second)]
        ops.element("elasticBeamColumn", element, start, end, *section, element, *options)

    for tag, (node, direction, stiffness, *other) in enumerate(arguments.get("springs", ()), 10_000):
        if not other:
            ops.node(tag, *nodes[node])
            ops.fix(tag, *[1] * 6)
        ops.uniaxialMaterial("Elastic", tag, float(stiffness))
        ops.element(
            "zeroLength", tag, *(other or [tag]), node, "-mat", tag, "-dir", 1 + DIRECTIONS.index(direction)
        )
    return np.sqrt(ops.eigen("-fullGenLapack", n_modes))
