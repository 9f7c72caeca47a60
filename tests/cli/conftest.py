import io
import json
from dataclasses import dataclass

import pytest

from modalcore.cli import main


@dataclass
class CommandResult:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """`cli(*arguments, fails=False, stdin="")` runs a command in this process, in a temporary directory."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, fails=False, stdin=""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        monkeypatch.setenv("MODALCORE_TRACEBACK", "" if fails else "1")
        capsys.readouterr()
        result = CommandResult(main([str(argument) for argument in arguments]), *capsys.readouterr())
        assert bool(result.code) == fails, result
        if fails:
            assert result.err.splitlines()[-1].startswith("modalcore: error: ")
            assert "MODALCORE_TRACEBACK" not in result.err, "an unexpected exception type was raised"
        return result

    return run_command
