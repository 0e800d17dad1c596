"""The analysts' copy, in other programs and on other systems."""

from pathlib import Path

import duckdb
import pytest

pytestmark = pytest.mark.both_warehouses

FORMAT_OF_DUCKDB_1_0 = 64


def test_the_copy_is_in_the_format_of_duckdb_1_0(lab):
    lab.save(publish="copy.duckdb")
    lab.items()
    lab.sync("*", 0)
    header = (lab.folder / "copy.duckdb").read_bytes()[8:20]
    assert (header[:4], int.from_bytes(header[4:], "little")) == (b"DUCK", FORMAT_OF_DUCKDB_1_0)


def test_the_copy_is_replaced_where_read_only_files_are_protected(lab, monkeypatch):
    """As on Windows."""

    def protected(operation):
        def call(*paths, **options):
            if paths[-1].exists() and not paths[-1].stat().st_mode & 0o200:
                raise PermissionError(13, "Access is denied")
            return operation(*paths, **options)

        return call

    for name in ("replace", "unlink"):
        monkeypatch.setattr(Path, name, protected(getattr(Path, name)))
    lab.save(publish="copy.duckdb")
    lab.items()
    lab.sync("*", 0)
    (lab.folder / ".copy.duckdb.new").touch(0o444)  # from a run that was killed
    lab.db.run("DELETE FROM items WHERE id = 1")
    lab.sync("*", 1)
    assert not (lab.folder / "copy.duckdb").stat().st_mode & 0o222
    with duckdb.connect(lab.folder / "copy.duckdb", read_only=True) as copy:
        assert copy.sql("SELECT count(*) FROM sku").fetchall() == [(2,)]
