from pathlib import Path

import numpy as np
import pytest

import modalcore as mc
from modalcore.errors import InputError
from modalcore.io.quantities import parse_quantity, parse_unit

COMPONENTS = ["x", "z", "strain_xx", "strain_yy", "stress_xx"]
MODEL = mc.ModalModel(
    np.ones((10, 1)),
    [1.0],
    np.repeat([0.0, 1.0], 5),
    node_ids=np.repeat([7, 8], 5),
    components=COMPONENTS * 2,
)


@pytest.mark.parametrize(
    ("expected", "spellings"),
    [
        (
            "acceleration",
            ["Acceleration", "acc", "ACC_Z", "Accel.", "MEMS accelerometer", "a", "Accélération"],
        ),
        ("velocity", ["velocity", "Vel", "geophone"]),
        ("strain", ["strain", "Strain gauge", "strain-gage", "SG", "FBG", "microstrain"]),
        ("stress", ["Stress", "sigma"]),
        ("displacement", ["disp", "Displacement", "deflection", "LVDT"]),
        (None, ["", "temperature", "strain rate", "stress or strain", "PCB 393", "force"]),
    ],
)
def test_parse_quantity(expected, spellings):
    assert [parse_quantity(text) for text in spellings] == [expected] * len(spellings)


@pytest.mark.parametrize(
    ("quantity", "size", "spellings"),
    [
        ("acceleration", 1, ["m/s^2", "m/s²", "m/s2", "m/s**2", "m s-2", "m/s/s", "m·s⁻²", "m/sec^2"]),
        ("acceleration", 9.80665, ["g", "G"]),
        ("acceleration", 9.80665e-3, ["mg"]),
        ("acceleration", 0.01, ["gal", "cm/s2"]),
        ("velocity", 0.0254, ["in/s", "inch/sec"]),
        ("displacement", 1e-6, ["µm", "um", "microns"]),
        ("strain", 1e-6, ["µε", "ue", "microstrain", "micro-strain", "µm/m", "uStrain"]),
        ("strain", 1, ["strain", "m/m"]),
        ("stress", 1e6, ["MPa", "N/mm²"]),
    ],
)
def test_parse_unit(quantity, size, spellings):
    for unit in map(parse_unit, spellings):
        assert (unit.quantity, unit.size) == (quantity, pytest.approx(size))


@pytest.mark.parametrize("text", ["", "s", "ms", "V", "top", "kN", "min", "°C"])
def test_parse_unit_ignores_other_text(text):
    assert parse_unit(text) is None


def read_sensors(tmp_path, text):
    Path(tmp_path, "sensors.csv").write_text(text, encoding="utf-8")
    return mc.io.read_points(tmp_path / "sensors.csv", MODEL)


@pytest.mark.parametrize("location", ["node,7,8,8", "x,0,1,1"])
def test_quantity_selects_component(tmp_path, location):
    rows = ["direction,Type,unit", "Z,Accelerometer,g", "y,strain gauge,", ",,MPa"]
    sensors = read_sensors(tmp_path, "\n".join(map(",".join, zip(location.split(","), rows, strict=True))))
    assert sensors.points.tolist() == [1, 8, 9]
    assert sensors.quantities == ["acceleration", "strain", "stress"]


def test_noise_is_converted_to_sensor_unit(tmp_path):
    sensors = read_sensors(tmp_path, "node,component,unit,noise [mg]\n7,z,g,2\n8,z,m/s2,2\n")
    assert sensors.noise_std == pytest.approx([2e-3, 2e-3 * 9.80665])


def test_product_names_are_not_quantities(tmp_path):
    assert read_sensors(tmp_path, "node,component,type\n7,z,PCB 393\n8,z,KB12\n").quantities is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("node,quantity\n7,temperature\n", "needs one of"),
        ("node,quantity\n7,strain\n", "needs a component"),
        ("node,component,quantity\n7,strain_xx,acceleration\n", "needs a component from 'x', 'z'"),
        ("node,component,quantity,unit\n7,z,velocity,g\n", "unit of acceleration"),
    ],
)
def test_contradictory_table_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_sensors(tmp_path, text)
