import numpy as np
import pytest

import modalcore as mc
from modalcore.risk import Costs, DamagePrior, ModelError, Noise, Study, Surrogate

EXACT_MODEL = ModelError(0, 0, 0, 0)


@pytest.fixture(scope="session")
def beam():
    """The cantilever's study, with its model declared exact."""
    return mc.read_study(mc.io.example_study("cantilever")).replace(model_error=EXACT_MODEL)


@pytest.fixture(scope="session")
def build_beam_study(beam):
    """A factory of the cantilever's study, with some constructor arguments replaced."""

    def build_study(surrogate=beam.surrogate, **arguments):
        defaults = {"prior": beam.prior, "noise": beam.noise, "costs": beam.costs, "model_error": EXACT_MODEL}
        return Study(surrogate, **defaults | arguments)

    return build_study


@pytest.fixture(scope="session")
def build_table_study():
    """A factory of one-scenario studies, whose omega is linear from `start_omega` to `end_omega`."""

    def build_study(start_omega, end_omega, shapes, *, healthy_omega=None, **arguments):
        healthy_omega = start_omega if healthy_omega is None else healthy_omega
        omega = np.array([[healthy_omega, healthy_omega], [start_omega, end_omega]], dtype=float)
        surrogate = Surrogate([0, 1], omega, np.broadcast_to(shapes, (2, 2, *np.shape(shapes))), track=False)
        costs = Costs(false_alarm=50, missed=10_000, repair=100)
        return Study(
            surrogate,
            **{
                "prior": DamagePrior(probability=0.01),
                "noise": Noise(),
                "costs": costs,
                "model_error": EXACT_MODEL,
            }
            | arguments,
        )

    return build_study


@pytest.fixture(scope="session")
def correlated_noise(beam):
    """Noise with the cantilever's standard deviations and strong correlations between all its entries."""
    factors = np.random.default_rng(1).standard_normal((20, 6))
    covariance = factors @ factors.T + 2 * np.eye(20)
    scale = beam.get_layout().std.ravel() / np.sqrt(covariance.diagonal())
    return Noise("covariance", covariance=covariance * np.outer(scale, scale))


@pytest.fixture(scope="session")
def default_beam(beam):
    """The cantilever's study, with the default model error."""
    return beam.replace(model_error=ModelError())
