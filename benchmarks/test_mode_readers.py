"""The time and memory in which a large printed Nastran result is read."""

import time
import tracemalloc

import numpy as np
from numpy.testing import assert_allclose

import modalcore as mc
from tests.io.mode_files import format_f06_subcase

NODE_COUNT = 41_000
MODE_COUNT = 20


def write_run(directory):
    """Write an .f06 of about 100 MB and its deck, and return the path and the eigenvectors."""
    vectors = np.random.default_rng(0).normal(size=(NODE_COUNT, 6, MODE_COUNT))
    nodes = range(1, NODE_COUNT + 1)
    text = format_f06_subcase(vectors, np.arange(1.0, MODE_COUNT + 1), nodes=nodes, page_rows=50)
    (directory / "run.f06").write_text(text)
    cards = [f"GRID    {node:8}{'':8}{node % 200:8.1f}{node // 200:8.1f}{0:8.1f}" for node in nodes]
    cards += [f"CQUAD4  {n:8}{1:8}{n:8}{n + 1:8}{n + 201:8}{n + 200:8}" for n in nodes[:-201]]
    (directory / "run.bdf").write_text("\n".join(cards))
    return directory / "run.f06", vectors


def test_f06(record_metric, tmp_path):
    path, vectors = write_run(tmp_path)
    case = f"`read_modes`, a {path.stat().st_size / 1e6:.0f} MB .f06 with its deck"
    start = time.perf_counter()
    model = mc.read_modes(path)
    seconds = time.perf_counter() - start
    assert_allclose(model.shapes, vectors[:, 2], rtol=1e-6)
    record_metric(f"{case}: time", f"{seconds:.1f} s", "10 s", seconds <= 10)

    tracemalloc.start()
    try:
        mc.read_modes(path)
        ratio = tracemalloc.get_traced_memory()[1] / vectors.nbytes
    finally:
        tracemalloc.stop()
    record_metric(f"{case}: peak memory", f"{ratio:.1f} times its values", "4 times", ratio <= 4)
