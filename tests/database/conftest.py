import pytest

import modalcore as mc
from modalcore.io import example_study
from tests.database.helpers import write_records


@pytest.fixture(scope="session")
def study():
    return mc.read_study(example_study("cantilever"))


@pytest.fixture
def archive(tmp_path):
    """Forty records of two channels, which fill parts of 16, 16 and 8 records."""
    write_records(tmp_path / "archive", range(40))
    return tmp_path / "archive"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "database"


@pytest.fixture(scope="session")
def cluster():
    """Two worker processes on loopback. A worker that exits is restarted."""
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, **options) as cluster:
        yield cluster
