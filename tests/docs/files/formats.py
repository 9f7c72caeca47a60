import numpy as np


def write(directory):
    (directory / "recordings").mkdir()
    np.save(directory / "recordings" / "a.npy", np.ones((100, 2)))
    (directory / "recordings" / "b.mat").write_bytes(b"truncated")
