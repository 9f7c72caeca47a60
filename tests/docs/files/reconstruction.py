import numpy as np
import pyuff

import modalcore as mc


def write(directory):
    model = mc.plate_model(0.2, 0.4, 0.0025, n_modes=8, mesh=(6, 12))
    nodes = 1 + np.arange(model.n_points)
    zeros = np.zeros(model.n_points, int)
    x, y = model.coordinates.T[:2]
    datasets = [
        pyuff.prepare_15(node_nums=nodes, def_cs=zeros, disp_cs=zeros, color=zeros, x=x, y=y, z=0 * x)
    ]
    mode_header = {
        "type": 55,
        "analysis_type": 2,
        "data_ch": 2,
        "spec_data_type": 8,
        "load_case": 1,
        "node_nums": nodes,
    }
    for number, (frequency, shape) in enumerate(zip(model.frequencies, model.shapes.T, strict=True), 1):
        datasets.append(
            {**mode_header, "mode_n": number, "freq": frequency, "r1": 0 * x, "r2": 0 * x, "r3": shape}
        )
    pyuff.UFF(str(directory / "plate.unv")).write_sets(datasets, mode="overwrite")

    sensors = mc.reconstruction.place_sensors(mc.read_modes(directory / "plate.unv"), 7).sensors
    times = np.arange(200) / 1000
    coordinates = 1e-3 * np.cos(np.outer(times, model.omega)) * (model.omega[0] / model.omega) ** 2
    readings = coordinates @ model.shapes[sensors].T + np.random.default_rng(0).normal(0, 2e-5, (200, 7))
    mc.io.write_table(
        directory / "readings.csv", {"time": times, **{f"S{i + 1}": readings[:, i] for i in range(7)}}
    )
