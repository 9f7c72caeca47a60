import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

import modalcore as mc
from modalcore.reconstruction import place_sensors

pytestmark = pytest.mark.parametrize("method", ["variance", "qr", "efi"])


def test_new_sensors_keep_the_spacing(plate, method):
    unconstrained = place_sensors(plate, 8, method=method).sensors
    closest = pdist(plate.coordinates[unconstrained]).min()
    assert set(place_sensors(plate, 8, method=method, min_spacing=closest).sensors) == set(unconstrained)
    installed = [229, 230]
    sensors = place_sensors(plate, 8, method=method, installed=installed, min_spacing=0.11).sensors
    assert sensors[:2].tolist() == installed
    assert len(sensors) == 8
    assert pdist(plate.coordinates[sensors[2:]]).min() >= 0.11
    assert cdist(plate.coordinates[sensors[2:]], plate.coordinates[installed]).min() >= 0.11


def test_spacing_does_not_apply_within_a_triaxial_sensor(method, rng):
    coordinates = np.repeat(np.outer(np.arange(13.0), [1, 0, 0]), 3, axis=0)
    model = mc.ModalModel(rng.normal(size=(39, 9)), np.arange(1.0, 10), coordinates)
    sensors = place_sensors(model, 5, method=method, groups="node", min_spacing=3).sensors
    assert sorted(coordinates[sensors, 0]) == np.repeat([0, 3, 6, 9, 12], 3).tolist()  # the only layout
    with pytest.raises(mc.InputError, match=r"min_spacing=3 cannot be met.* 5 of the 6 sensors"):
        place_sensors(model, 6, method=method, groups="node", min_spacing=3)


def test_invalid_spacing_raises(plate, method):
    with pytest.raises(mc.InputError, match="min_spacing must"):
        place_sensors(plate, 3, method=method, min_spacing=-1)
    with pytest.raises(mc.InputError, match="min_spacing requires a model with coordinates"):
        place_sensors(mc.ModalModel(plate.shapes, plate.omega), 3, method=method, min_spacing=0.1)
    with pytest.raises(mc.InputError, match="1 of the 3 sensors"):
        place_sensors(plate, 3, method=method, installed=[100], min_spacing=50)
