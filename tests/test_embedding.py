"""modalcore inside a host program: forks, threads, caches, interrupts and imports."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
import threading
import time
import tracemalloc
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numba.core.runtime import _nrt_python, rtsys

import modalcore as mc
import modalcore_kernels
from modalcore._core.threads import get_thread_count, map_threads, run_ranges

PINV_PROGRAM = """
    import numpy as np, modalcore as mc
    a = np.random.default_rng(0).normal(size=(5000, 4, 3)).astype({dtype!r})
    def is_correct():
        return np.allclose(mc.pinv(a) @ a, np.eye(3), atol=1e-3)
    assert is_correct()
"""


def start_python(program, **environment):
    variables = {name: value for name, value in (os.environ | environment).items() if value is not None}
    command = [sys.executable, "-c", textwrap.dedent(program)]
    return subprocess.Popen(command, env=variables, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def wait_for_output(process):
    output, errors = process.communicate(timeout=600)
    assert process.returncode == 0, errors
    return output


@pytest.fixture
def copied_kernels(tmp_path):
    source = Path(modalcore_kernels.__file__).parent
    return shutil.copytree(source, tmp_path / source.name, ignore=shutil.ignore_patterns("__pycache__"))


def test_ranges_cover_every_item_once_and_report_progress():
    counts, reports = np.zeros(1003, int), []

    def increment_counts(start, stop):
        assert start % 8 == 0
        counts[start:stop] += 1

    run_ranges(
        increment_counts, 1003, item_ns=1e6, multiple=8, progress=lambda *report: reports.append(report)
    )
    assert (counts == 1).all()
    assert reports == sorted(reports)
    assert reports[-1] == (1003, 1003)


def test_nested_calls_finish_and_errors_reach_the_caller():
    assert map_threads(lambda n: sum(map_threads(abs, range(-n, 0))), range(5)) == [0, 1, 3, 6, 10]
    with pytest.raises(ZeroDivisionError):
        map_threads(lambda n: 1 / (n - 30), range(50))


def test_the_thread_limit_is_honoured_and_changes_no_result(monkeypatch, rng):
    a = rng.normal(size=(9001, 5, 3))
    threaded = mc.pinv(a)
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    assert get_thread_count() == 1
    assert set(map_threads(lambda _: threading.get_ident(), range(99))) == {threading.get_ident()}
    np.testing.assert_array_equal(mc.pinv(a), threaded)


def test_eight_concurrent_threads(rng):
    stacks = rng.normal(size=(16, 3000, 7, 4))
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_array_equal(list(pool.map(mc.pinv, stacks)), mc.pinv(stacks))


@pytest.mark.slow
def test_a_million_frames_allocate_nothing(rng):
    model = mc.ModalModel(rng.normal(size=(40, 5)), np.arange(1.0, 6))
    step, out = mc.Reconstructor(model, [1, 2, 3], noise_std=0.1).fit().stream(), np.empty(40)
    frames = [np.ones(3), np.array([1, np.nan, 2])]
    references = sys.getrefcount(out), sys.getrefcount(frames[0])
    _nrt_python.memsys_enable_stats()
    before = rtsys.get_allocation_stats().alloc
    tracemalloc.start()
    for index in range(1_000_000):
        step(frames[index % 100 == 0], out)
    retained_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert retained_bytes < 10_000
    assert rtsys.get_allocation_stats().alloc == before
    assert (sys.getrefcount(out), sys.getrefcount(frames[0])) == references


def test_a_result_too_large_for_memory_is_refused():
    with pytest.raises(mc.InputError, match=r"would need 224,000\.0 GB"):
        mc.pinv(np.broadcast_to(np.ones((7, 4)), (10**12, 7, 4)))


OVERSIZE_CALLS = {
    "mac": lambda rows, _: mc.mac(rows[:, :, None], rows[:, :, None]),
    "modal_features": lambda rows, _: mc.modal_features(rows, rows[:, None], np.ones((1, 3))),
    "ModalModel": lambda rows, _: mc.ModalModel(rows, None),
    "select_modes": lambda rows, fitted: mc.select_modes(fitted.model, [0], rows, criterion="ispec"),
    "fit": lambda rows, fitted: fitted.fit(rows),
    "predict": lambda rows, fitted: fitted.predict(rows),
    "points": lambda rows, fitted: fitted.predict([1, 2, 3], points=rows[:, 0]),
    "check": lambda rows, fitted: fitted.check(rows),
    "modal_coordinates": lambda rows, fitted: fitted.modal_coordinates(rows),
    "validate": lambda rows, _: mc.reconstruction.validate(rows, rows),
    "field_error": lambda rows, _: mc.reconstruction.field_error(rows, rows),
    "estimate_noise": lambda rows, _: mc.reconstruction.estimate_noise(rows),
}


@pytest.mark.parametrize("call", OVERSIZE_CALLS)
@pytest.mark.parametrize("value", [1, 1.0])
def test_oversize_input_is_refused(call, value):
    fitted = mc.Reconstructor(mc.ModalModel(np.eye(3), [1, 2, 3]), [0, 1, 2], noise_std=0.1).fit()
    with pytest.raises(mc.InputError, match=r"would need .* GB of the"):
        OVERSIZE_CALLS[call](np.broadcast_to(value, (10**13, 3)), fitted)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="sets a Linux resource limit")
def test_process_memory_limit_is_named():
    program = """
        import resource, numpy as np, modalcore as mc
        resource.setrlimit(resource.RLIMIT_AS, (6 * 10**9, 6 * 10**9))
        try:
            mc.pinv(np.broadcast_to(np.ones((7, 4)), (3 * 10**7, 7, 4)))
        except mc.InputError as error:
            print(error)
    """
    assert "process memory limit of 6.0 GB" in wait_for_output(start_python(program))


@pytest.mark.slow
def test_import_from_zip_names_the_cause(tmp_path):
    with zipfile.ZipFile(tmp_path / "package.zip", "w") as archive:
        archive.write(mc.__file__, "modalcore/__init__.py")
    process = start_python("import modalcore", PYTHONPATH=str(tmp_path / "package.zip"))
    assert "cannot be imported from a zip archive: unpack it" in process.communicate()[1]


def test_transposed_shapes_are_refused_before_their_modes_are_squared():
    with pytest.raises(mc.InputError, match="at most 5,000 modes"):
        mc.Reconstructor(mc.ModalModel(np.ones((5, 100_000)), None), [1], noise_std=0.1)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_call_then_fork_then_a_call_in_the_child():
    fork = """
    import os, threading
    if not os.fork():
        is_child_correct = is_correct()
        has_pool = threading.active_count() == mc._core.threads.get_thread_count()
        os._exit(0 if is_child_correct and has_pool else 1)
    assert os.wait()[1] == 0 and is_correct()
    """
    wait_for_output(start_python(PINV_PROGRAM.format(dtype="f8") + fork))


@pytest.mark.slow
def test_four_processes_on_a_cold_cache_then_a_fifth(tmp_path):
    programs = [PINV_PROGRAM.format(dtype=dtype) for dtype in ("f8", "f4", "f8", "f4")]
    for process in [start_python(program, NUMBA_CACHE_DIR=str(tmp_path)) for program in programs]:
        wait_for_output(process)
    hits = "    from modalcore_kernels.linalg.pinv import pinv_tall; print(len(pinv_tall.stats.cache_hits))"
    assert (
        int(wait_for_output(start_python(programs[0] + programs[1] + hits, NUMBA_CACHE_DIR=str(tmp_path))))
        >= 1
    )


@pytest.mark.slow
def test_cold_and_cached_runs_are_bit_identical(tmp_path):
    program = """
        import hashlib, modalcore as mc
        study = mc.read_study(mc.io.example_study("cantilever"))
        print(hashlib.sha256(study.sample(5000, seed=1).features).hexdigest())
    """
    cold, warm = (wait_for_output(start_python(program, NUMBA_CACHE_DIR=str(tmp_path))) for _ in range(2))
    assert cold == warm


@pytest.mark.slow
def test_works_where_no_cache_can_be_written(copied_kernels, tmp_path):
    # A file in place of each cache directory stops root too, which permissions would not.
    blocked = copied_kernels / "linalg" / "__pycache__"
    blocked.touch()
    cache_variables = {"HOME": str(blocked), "XDG_CACHE_HOME": str(blocked), "LOCALAPPDATA": str(blocked)}
    program = (
        PINV_PROGRAM.format(dtype="f8") + "    import modalcore_kernels; print(modalcore_kernels.__file__)"
    )
    assert str(copied_kernels) in wait_for_output(
        start_python(program, PYTHONPATH=str(tmp_path), NUMBA_CACHE_DIR=None, **cache_variables)
    )
    assert not list(tmp_path.rglob("*.nb[ci]"))


@pytest.mark.slow
def test_an_edit_to_a_callee_never_runs_stale_code(copied_kernels, tmp_path):
    caller = "from modalcore_kernels.callee import value\nfrom modalcore_kernels.core.jit import kernel\n"
    (copied_kernels / "caller.py").write_text(caller + "@kernel\ndef call():\n    return value()\n")
    program = "from modalcore_kernels.caller import call; print(call(), len(call.stats.cache_hits))"
    for value, n_hits in ((1, 0), (1, 1), (22, 0)):
        callee = f"from modalcore_kernels.core.jit import inline\n@inline\ndef value():\n    return {value}\n"
        (copied_kernels / "callee.py").write_text(callee)
        assert wait_for_output(
            start_python(program, PYTHONPATH=str(tmp_path), NUMBA_CACHE_DIR=None)
        ).split() == [
            str(value),
            str(n_hits),
        ]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.parametrize(
    "call",
    [
        "mc.select_modes(model, [1, 2, 3], np.broadcast_to(column, (size, 1_000_000)))",
        "mc._core.threads.run_interruptibly(lambda: hashlib.pbkdf2_hmac('sha512', b'', b'', 1000 * size))",
    ],
)
def test_ctrl_c_interrupts_long_call(call):
    process = start_python(f"""
        import hashlib, signal, numpy as np, modalcore as mc
        signal.signal(signal.SIGINT, signal.default_int_handler)
        model = mc.ModalModel(np.random.default_rng(0).normal(size=(1_000_000, 2)), None)
        column = model.shapes[:, 0].copy()
        mc.select_modes(model, [1, 2, 3], [column])
        print(flush=True)
        size = 2_000_000
        {call}
    """)
    process.stdout.readline()
    time.sleep(0.5)
    process.send_signal(signal.SIGINT)
    try:
        assert "KeyboardInterrupt" in process.communicate(timeout=120)[1]
    finally:
        process.kill()


@pytest.mark.slow
def test_imports_are_lazy(rng, tmp_path):
    model = mc.ModalModel(rng.normal(size=(40, 5)), np.arange(1.0, 6))
    mc.Reconstructor(model, [1, 2, 3], noise_std=0.1, method="regression", n_trees=2).fit().save(
        tmp_path / "model"
    )
    wait_for_output(
        start_python(f"""
            import sys, modalcore as mc
            assert "numpy" not in sys.modules
            mc.load({str(tmp_path / "model")!r}).predict([[1, 2, 3]])
            mc.pinv([[1.0]]), mc.mac([[1.0]], [[1.0]]), mc.welch_at([1.0] * 64, 1, [0.1], nperseg=16)
            assert not {{"sklearn", "matplotlib", "treelite", "pyarrow"}} & set(sys.modules)
        """)
    )
