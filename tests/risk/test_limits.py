import subprocess
import sys

import numpy as np
import pytest

import modalcore as mc


def fail_on_progress(done, total):
    pytest.fail("the run started")


@pytest.mark.parametrize(
    ("method", "arguments"), [("rank_layouts", ()), ("bayes_risk", ([0],)), ("select_features", ([0],))]
)
def test_excessive_sample_count_is_rejected_with_its_limit(beam, method, arguments):
    with pytest.raises(mc.InputError, match=r"n_samples .* to 10,000,000,000,"):
        getattr(beam, method)(*arguments, n_samples=1e12, progress=fail_on_progress)


def test_local_ranking_limits_total_sample_count(beam):
    with pytest.raises(mc.InputError, match=r"for 15 layouts.*100,000,000,000 samples in total"):
        beam.rank_layouts(n_samples=1e10, progress=fail_on_progress)


def test_excessive_training_set_is_rejected_with_its_limit(beam):
    with pytest.raises(mc.InputError, match="to 10,000,000,"):
        beam.fit_rule("logistic", n_samples=1e12)


def test_oversized_batches_are_rejected_before_allocation(beam):
    rule = beam.fit_rule("exact", [3])
    omega = np.broadcast_to(rule.healthy_omega, (10**6, 10**6, 4))
    for method in (rule.assess, rule.diagnose):
        with pytest.raises(mc.InputError, match="would need"):
            method(omega)
    with pytest.raises(mc.InputError, match="would need"):
        beam.surrogate(np.ones((10**6, 1), int), np.zeros(10**6))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_AS is enforced only on Linux")
def test_sample_names_process_memory_limit():
    script = """
import resource
import modalcore as mc

study = mc.read_study(mc.io.example_study("cantilever"))
resource.setrlimit(resource.RLIMIT_AS, (6 * 10**9, 6 * 10**9))
try:
    study.sample(1e8, seed=0)
except mc.InputError as error:
    print(error)
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "100,000,000 samples would need 10.4 GB" in output
    assert "limit" in output
