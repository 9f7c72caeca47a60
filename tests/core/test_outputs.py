"""An output replaces only an earlier output of its kind, and temporary files do not accumulate."""

import json
import signal
import subprocess
import sys

import pytest

import modalcore as mc
from modalcore._core.files import reserve_temporary_path, write_atomically
from modalcore._core.outputs import MANIFEST_NAME, check_output_file, stage_output_directory

WRITERS = {
    "model": lambda path, **options: mc.ModalModel([[1.0]], [1.0]).save(path, **options),
    "report": lambda path, **options: mc.report.Report("Title", "Answer").save(path, **options),
    "table": lambda path, **options: mc.io.write_table(path, {"a": [1.5]}, **options),
    "other table": lambda path, **options: mc.io.write_table(path, {"b": [1.5]}, **options),
}


def read_tree(directory):
    files = filter(lambda path: path.is_file() and path.name != MANIFEST_NAME, directory.rglob("*"))
    return {path.relative_to(directory).as_posix(): path.read_text() for path in files}


def write_results(directory, files, job="reconstruct", **options):
    with stage_output_directory(directory, job, **options) as staging:
        for name, text in files.items():
            (staging / name).parent.mkdir(exist_ok=True)
            (staging / name).write_text(text)


@pytest.mark.parametrize("name", ["output.csv", "output.parquet"])
@pytest.mark.parametrize("first_kind", WRITERS)
@pytest.mark.parametrize("second_kind", WRITERS)
def test_file_replaces_only_its_own_kind(tmp_path, name, first_kind, second_kind):
    path = tmp_path / name
    WRITERS[first_kind](path)
    content = path.read_bytes()
    if first_kind == second_kind:
        WRITERS[second_kind](path)
    else:
        with pytest.raises(mc.InputError, match=f"{name} exists .* force=True"):
            WRITERS[second_kind](path)
        assert path.read_bytes() == content
        WRITERS[second_kind](path, force=True)
        assert path.read_bytes() != content
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("kind", WRITERS)
def test_user_file_is_refused_and_empty_file_is_replaced(tmp_path, kind):
    path = tmp_path / "recording.csv"
    path.write_text("time,deck\n0,1\n")
    with pytest.raises(mc.InputError, match=r"recording\.csv exists"):
        WRITERS[kind](path)
    path.write_text("")
    WRITERS[kind](path)
    assert path.stat().st_size > 0


def test_input_is_protected_under_any_path_even_with_force(tmp_path):
    record = tmp_path / "records" / "a.csv"
    record.parent.mkdir()
    record.touch()
    (tmp_path / "link.csv").symlink_to(record)
    target = tmp_path / "records" / ".." / "records" / "a.csv"
    for source in (record, tmp_path / "link.csv", tmp_path / "records", tmp_path / "rec*" / "*.csv"):
        with pytest.raises(mc.InputError, match="overwrite the input"):
            check_output_file(target, "table", inputs=[None, source], force=True)


def test_directory_is_replaced_as_a_set_and_other_files_are_kept(tmp_path):
    write_results(tmp_path, {"field.csv": "a\n1", "std.csv": "a\n2", "field/0.vtu": "frame"})
    (tmp_path / "notes.txt").write_text("mine")
    write_results(tmp_path, {"field.csv": "a,b\n3,4"})
    assert read_tree(tmp_path) == {"field.csv": "a,b\n3,4", "notes.txt": "mine"}
    assert not (tmp_path / "field").exists()


@pytest.mark.parametrize("has_previous_run", [False, True])
def test_user_file_with_the_name_of_a_result_is_refused(tmp_path, has_previous_run):
    results = {"field.csv": "a\n1", "points.csv": "node\n1"}
    if has_previous_run:
        write_results(tmp_path, results)
    (tmp_path / "points.csv").write_text("name,x\ntip,2")
    expected = read_tree(tmp_path)
    with pytest.raises(mc.InputError, match=r"points\.csv exists"):
        write_results(tmp_path, results)
    assert read_tree(tmp_path) == expected
    write_results(tmp_path, results, force=True)
    assert read_tree(tmp_path) == results


def test_results_of_another_job_are_refused_unless_it_is_a_demo(tmp_path):
    write_results(tmp_path, {"demo.csv": "a"}, job="demo plate")
    write_results(tmp_path, {"records.csv": "b"}, job="compare")
    with pytest.raises(mc.InputError, match="holds the results of compare, not of novelty"):
        write_results(tmp_path, {"scores.csv": "c"}, job="novelty")
    assert read_tree(tmp_path) == {"records.csv": "b"}


def test_previous_result_that_is_an_input_is_kept(tmp_path):
    write_results(tmp_path, {"readings.csv": "a"}, job="demo plate")
    write_results(tmp_path, {"field.csv": "b"}, inputs=[tmp_path / "readings.csv"])
    assert read_tree(tmp_path) == {"readings.csv": "a", "field.csv": "b"}


def test_directory_without_manifest_is_recognised_by_its_report(tmp_path):
    report = mc.report.Report("Title", "Answer").html()
    write_results(tmp_path, {"report.html": report, "field.csv": "a\n1"})
    (tmp_path / MANIFEST_NAME).unlink()
    write_results(tmp_path, {"report.html": report, "field.csv": "a\n2"})
    assert read_tree(tmp_path)["field.csv"] == "a\n2"


def test_manifest_cannot_delete_files_outside_its_directory(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "out").mkdir()
    manifest = {"job": "reconstruct", "files": {"../notes.txt": None}}
    (tmp_path / "out" / MANIFEST_NAME).write_text(json.dumps(manifest))
    write_results(tmp_path / "out", {"field.csv": "a"})
    assert (tmp_path / "notes.txt").exists()


def test_interrupted_job_leaves_previous_results(tmp_path):
    def interrupt_job():
        with stage_output_directory(tmp_path, "reconstruct") as staging:
            (staging / "field.csv").write_text("new")
            raise KeyboardInterrupt

    write_results(tmp_path, {"field.csv": "old"})
    with pytest.raises(KeyboardInterrupt):
        interrupt_job()
    assert read_tree(tmp_path) == {"field.csv": "old"}


def test_output_directory_inside_input_directory_is_refused(tmp_path):
    with pytest.raises(mc.InputError, match="inside the input directory"):
        write_results(tmp_path / "out", {}, inputs=[tmp_path])


def test_failed_write_keeps_previous_file(tmp_path):
    def fail_write():
        with write_atomically(tmp_path / "model") as temporary_path:
            temporary_path.write_text("partial")
            raise OSError("disk full")

    (tmp_path / "model").write_text("old")
    with pytest.raises(OSError, match="disk full"):
        fail_write()
    assert read_tree(tmp_path) == {"model": "old"}


def test_temporary_file_of_running_job_is_kept(tmp_path):
    with reserve_temporary_path(tmp_path) as temporary_path:
        temporary_path.write_text("in progress")
        WRITERS["table"](tmp_path / "table.csv")
        assert temporary_path.exists()


@pytest.mark.slow
@pytest.mark.parametrize("directory_exists", [False, True])
def test_next_run_removes_temporary_files_of_killed_job(tmp_path, directory_exists):
    program = """if True:
        import os, signal
        from modalcore._core.outputs import stage_output_directory
        with stage_output_directory("out", "reconstruct") as staging:
            (staging / "field.csv").write_text("partial")
            os.kill(os.getpid(), signal.SIGKILL)
    """
    if directory_exists:
        (tmp_path / "out").mkdir()
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == -signal.SIGKILL
    assert "partial" in read_tree(tmp_path).values()
    write_results(tmp_path / "out", {"field.csv": "whole"})
    assert read_tree(tmp_path) == {"out/field.csv": "whole"}
