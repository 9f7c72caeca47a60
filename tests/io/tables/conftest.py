import pytest

from modalcore.io import read_table


@pytest.fixture
def read_text(tmp_path):
    """`read_text(content, name="table.csv", **options)` writes a file and reads it as a table."""

    def read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(tmp_path / name, **options)

    return read
