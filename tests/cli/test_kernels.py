import subprocess
import sys

import pytest

from modalcore.workflows.kernels import compile_kernels, run_benchmarks
from modalcore.workflows.kernels.workloads import BENCHMARKS

# In a new process every kernel comes from the cache. The script ends by listing those that it did not reach.
COMPILE_SCRIPT = """
import importlib, pathlib, pkgutil, re
import modalcore.cli, modalcore_kernels
modalcore.cli.main(["compile"])
files = pathlib.Path(modalcore.__file__).parent.rglob("*.py")
used_names = set(re.findall(r"\\w+", " ".join(file.read_text(encoding="utf-8") for file in files)))
print([
    name
    for module in pkgutil.walk_packages(modalcore_kernels.__path__, "modalcore_kernels.")
    for name, value in vars(importlib.import_module(module.name)).items()
    if name in used_names and getattr(value, "targetoptions", {}).get("nogil") and not value.signatures
])
"""


def test_bench_command_equals_workflow(cli):
    printed = cli("bench", "--only", "welch", "--seconds", 0, "--json").json
    result = run_benchmarks(only="welch", seconds=0)
    assert printed["threads"] == result.threads
    assert [timing.job for timing in result.jobs] == ["welch", "welch_at"]
    for job, timing in zip(printed["jobs"], result.jobs, strict=True):
        assert (job["job"], job["case"]) == (timing.job, timing.case)
        assert job["per_second"] * job["seconds"] == pytest.approx(247_742)


def test_bench_names_invalid_options(cli):
    assert "--only must be part of one of pinv" in cli("bench", "--only", "unknown", fails=True).err
    assert "--seconds must be" in cli("bench", "--seconds", 61, fails=True).err


@pytest.mark.slow
def test_compile_leaves_nothing_to_compile_and_equals_workflow(cli):
    cli("compile")
    process = subprocess.run([sys.executable, "-c", COMPILE_SCRIPT], capture_output=True, text=True)
    assert process.stdout == "The kernels are already compiled.\n[]\n", process.stderr
    printed = cli("compile", "--json").json
    result = compile_kernels()
    assert (printed["n_compiled"], printed["cache"]) == (result.n_compiled, result.cache) == (0, None)


@pytest.mark.slow
@pytest.mark.parametrize("job", BENCHMARKS, ids=lambda job: job.name)
def test_benchmark_job_runs(job):
    assert job.prepare(min(job.size, 2000))() is not None
