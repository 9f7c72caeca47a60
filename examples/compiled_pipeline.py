"""Call the streaming step from your own compiled loop: here, to find each point's peak deflection."""

import numba
import numpy as np

import modalcore as mc

model = mc.plate_model(0.2, 0.4, 0.0025, n_modes=20, mesh=(20, 40))
markers = model.points_at([(0.0, 0.02 * marker) for marker in range(1, 8)])
step = mc.Reconstructor(model, markers, noise_std=0.02).fit().stream()
reconstruct = step.kernel


@numba.njit(nogil=True)
def compute_peak_deflection(state, frames, n_points):
    field = np.empty(n_points)
    peak = np.zeros(n_points)
    for frame in frames:
        reconstruct(state, frame, field)
        for point in range(n_points):
            peak[point] = max(peak[point], abs(field[point]))
    return peak


# Simulated readings in millimetres; yours would come from a camera.
states = 5 * mc.structures.random_pressure_states(model, 20_000, correlation_length=0.1)
frames = states @ model.shapes[markers].T + np.random.default_rng(0).normal(0, 0.02, (len(states), 7))
peak = compute_peak_deflection(step.state, frames, model.n_points)
print(f"Peak deflection {peak.max():.1f} mm, at x, y = {model.coordinates[peak.argmax()]} m")
