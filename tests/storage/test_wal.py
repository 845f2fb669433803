"""SQLite's write-ahead log on versions with the WAL-reset bug, and on a full disk."""

import gzip
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest
import sqlalchemy as sa

import alphainvest as ai
from alphainvest_storage import wal
from tests.simulated import simulated
from tests.storage.hosts import MODES, stored_ids


@pytest.mark.parametrize(
    ("last_with", "first_without"),
    [("3.44.5", "3.44.6"), ("3.50.6", "3.50.7"), ("3.51.2", "3.51.3")],
)
def test_the_versions_with_the_bug_are_those_that_sqlite_names(last_with, first_without):
    def affected(version):
        return wal.has_reset_bug(tuple(map(int, version.split("."))))

    assert all(map(affected, [last_with, "3.35.0", "3.45.0", "3.51.0"]))
    assert not any(map(affected, [first_without, "3.53.0"]))


@pytest.mark.parametrize("mode", ["url", *MODES["sqlite"]])
def test_the_log_is_copied_back_only_while_nobody_can_write(tmp_path, monkeypatch, mode):
    monkeypatch.setattr(wal, "has_reset_bug", lambda _: True)
    monkeypatch.setattr(wal, "LOG_BYTES", 200_000)
    file, could_write, connect = tmp_path / "a.db", [], sqlite3.connect
    rival = connect(file, timeout=0, isolation_level=None)
    rival.execute("PRAGMA journal_mode = WAL")
    rival.execute("CREATE TABLE launches (id)")

    def watch(statement):
        if "wal_checkpoint" in statement:
            could_write.append(False)
            with suppress(sqlite3.OperationalError):
                rival.executescript("BEGIN IMMEDIATE; ROLLBACK")
                could_write[-1] = True

    def watched(*arguments, **options):
        driver = connect(*arguments, **options)
        driver.execute("PRAGMA wal_autocheckpoint = 1")
        driver.set_trace_callback(watch)
        return driver

    monkeypatch.setattr(sqlite3.dbapi2, "connect", watched)
    storage = file if mode == "url" else MODES["sqlite"][mode](f"sqlite:///{file}")
    with closing(rival), ai.open_stream("s", storage, "lord++") as stream:
        stream.test("first", 0.5)
        copied, checkpoints = file.read_bytes(), len(could_write)
        for number in range(60):
            stream.test(f"t{number}", 0.5)
            assert len(could_write) > checkpoints or file.read_bytes() == copied
        assert 2 <= len(could_write) <= 15
        assert not any(could_write)
        assert (tmp_path / "a.db-wal").stat().st_size < 300_000
    if isinstance(storage, sa.Engine):
        with storage.connect() as connection:
            assert connection.exec_driver_sql("PRAGMA wal_autocheckpoint").scalar() == 1
        storage.dispose()
    assert len(stored_ids(file)) == 61


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("only root can mount a small disk")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def fill(disk):
    with pytest.raises(OSError, match="No space"):
        (disk / "filler").write_bytes(bytes(2**22))


@pytest.mark.parametrize("reach", [str, sa.create_engine])
@pytest.mark.parametrize("closed", [True, False])
def test_a_full_disk_is_read_and_exported_and_takes_decisions_once_freed(small_disk, closed, reach):
    source, file = small_disk.parent / "a.db", small_disk / "a.db"
    with ai.open_stream("s", source, "lord++") as stream:
        stream.test_many(simulated(50))
        if closed:
            stream.close()
        for each in source.parent.glob("a.db*"):
            if not each.name.endswith("shm"):
                shutil.copy(each, small_disk)
    fill(small_disk)
    with ai.open_stream("s", reach(f"sqlite:///{file}")) as stream:
        assert stream.status().tests == len(stream.history()) == 50
        stream.export(export := small_disk.parent / "s.jsonl")
        with pytest.raises(ai.StorageError, match="disk"):
            stream.test("a", 0)
        with pytest.raises(OSError, match="No space"):
            stream.export(small_disk / "s.jsonl")
        assert not list(small_disk.glob("*jsonl*"))
        (small_disk / "filler").unlink()
        assert stream.test("a", 0).position == 51
    assert ai.import_stream(export, small_disk.parent / "b.db").status().tests == 50


def test_a_command_reads_when_the_compilers_cache_is_on_the_full_disk_too(small_disk):
    with ai.open_stream("s", small_disk / "a.db", "lord++") as stream:
        stream.test("a", 0)
    fill(small_disk)
    variables = {"NUMBA_CACHE_DIR": str(small_disk), "TMPDIR": str(small_disk)}
    done = subprocess.run(
        [sys.executable, "-m", "alphainvest", "verify", "s", "--storage", small_disk / "a.db"],
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("fault", ["full", "read-only"])
def test_an_earlier_releases_file_is_read_where_it_cannot_be_upgraded(small_disk, fault):
    released = Path(__file__).parents[1] / "stream" / "stored" / "format-1.db.gz"
    file, upgraded = small_disk / "a.db", small_disk.parent / "b.db"
    for each in (file, upgraded):
        each.write_bytes(gzip.decompress(released.read_bytes()))
    if fault == "full":
        fill(small_disk)
    else:
        subprocess.run(["mount", "-o", "remount,ro", small_disk], check=True)
    name = ai.list_streams(upgraded)[0]
    with ai.open_stream(name, file) as stream:
        assert stream.history()["id"].tolist() == stored_ids(upgraded, name)
        stream.export(small_disk.parent / "s.jsonl")
        with pytest.raises(ai.StorageError):
            stream.test("one more", 0.5)
        subprocess.run(["mount", "-o", "remount,rw,size=8m", small_disk], check=True)
        stream.close()
        stream.test("one more", 0.5)
    assert stored_ids(file, name)[-1] == "one more"


def test_a_read_only_disk_is_read(small_disk):
    with ai.open_stream("s", small_disk / "a.db", "lord++") as stream:
        stream.test("a", 0)
    subprocess.run(["mount", "-o", "remount,ro", small_disk], check=True)
    assert stored_ids(small_disk / "a.db") == ["a"]
