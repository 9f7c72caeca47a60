import numpy as np
import pytest

import modalcore as mc
from modalcore.structures import random_pressure_states


@pytest.fixture(scope="session")
def plate():
    return mc.plate_model(0.2, 0.4, 0.0025, n_modes=20, mesh=(10, 20))


@pytest.fixture(scope="session")
def markers(plate):
    return plate.points_at([(0, 0.02 * marker) for marker in range(1, 8)])


@pytest.fixture(scope="session")
def snapshots(plate):
    """Fields of 10 mm RMS under random pressure on the lower half."""
    loaded_points = np.flatnonzero(plate.coordinates[:, 1] >= 0.2)
    return (
        10
        * random_pressure_states(plate, 1500, correlation_length=0.04, region=loaded_points)
        @ plate.shapes.T
    )
