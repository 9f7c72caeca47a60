"""Times a `modalcore` command beside a peer's script, both from process start."""

import inspect
import shutil
import subprocess
import sys
import textwrap

MODALCORE = [sys.executable, "-m", "modalcore.cli"]


def benchmark_command(compare_speed, directory, line, case, peers, *, check, stdin=None):
    """Time `modalcore LINE` and each peer as a new process in `directory`.

    `peers` maps names to functions that take no argument and import what they use: the source of each
    is its script. `check(our_stdout, peer_stdout)` compares what they printed, or left in `directory`.
    `stdin` is text for both to read.
    """
    arguments = line.split()

    def run_process(command):
        options = {"cwd": directory, "input": stdin, "stdout": subprocess.PIPE, "text": True}
        return subprocess.run(command, check=True, **options).stdout

    def run_modalcore():
        if "--out" in arguments:  # so that nothing resumes
            shutil.rmtree(directory / arguments[arguments.index("--out") + 1], ignore_errors=True)
        return run_process([*MODALCORE, *arguments])

    def make_script_runner(peer):
        source = f"{textwrap.dedent(inspect.getsource(peer))}\n{peer.__name__}()"
        return lambda: run_process([sys.executable, "-c", source])

    run_modalcore()  # fills the kernel cache
    scripts = {name: make_script_runner(peer) for name, peer in peers.items()}
    compare_speed(f"`modalcore {arguments[0]}`", case, run_modalcore, scripts, check=check, once=True)
