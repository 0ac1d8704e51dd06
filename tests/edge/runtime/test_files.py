import errno
import os
import pickle
import re
from pathlib import Path

import pytest

from steadyedge.runtime.files import (
    atomic_output_path,
    atomic_outputs,
    check_output_directory,
    check_output_file,
    iter_numbered_paths,
    iter_output_paths,
    open_utf8,
    read_utf8,
    reserve_numbered_path,
    write_durably,
)
from steadyedge_bridge.errors import InputError, OutputError
from tests.support.assertions import expect_error
from tests.support.input_files import write_file


def test_read_utf8_accepts_byte_order_mark_and_crlf(tmp_path):
    assert read_utf8(write_file(tmp_path / "a.txt", "\ufeffµs\r\n1\r\n")) == "µs\n1\n"


@pytest.mark.parametrize("prefix", [b"", b"\xef\xbb\xbfab", "aµ\n".encode() * 9000], ids=len)
def test_utf8_readers_report_offset_of_invalid_byte(tmp_path, prefix):
    path = write_file(tmp_path / "a.txt", prefix + b"\xb5s\n" * 9000)

    with expect_error(InputError, "file.not_utf8", path, f" {len(prefix)}."):
        read_utf8(path)
    with expect_error(InputError, "file.not_utf8", path, f" {len(prefix)}."), open_utf8(path) as file:
        list(file)


def test_check_output_directory_rejects_only_files(tmp_path):
    check_output_directory(tmp_path)
    check_output_directory(tmp_path / "missing")
    with expect_error(OutputError, "output.not_a_directory", "a.txt"):
        check_output_directory(write_file(tmp_path / "a.txt", "text"))


def test_iter_output_paths_continues_after_highest_number(tmp_path):
    path = tmp_path / "a[1].mp4"
    assert next(iter_output_paths(path)) == path
    path.touch()
    assert next(iter_output_paths(path)).name == "a[1]-0002.mp4"
    path.rename(tmp_path / "a[1]-0041.MP4")
    assert next(iter_output_paths(path)).name == "a[1]-0042.mp4"


def test_reserve_numbered_path_skips_path_created_concurrently(tmp_path):
    (tmp_path / "log-0007").mkdir()
    candidates = iter_numbered_paths(tmp_path, "log", "", re.compile(r"log-(\d+)"))
    assert next(candidates).name == "log-0008"
    (tmp_path / "log-0009").mkdir()

    path, _ = reserve_numbered_path(candidates, Path.mkdir)

    assert path.name == "log-0010"
    assert path.is_dir()


def write_atomically(path, data):
    with atomic_output_path(path) as temporary_path:
        temporary_path.write_bytes(data)


def read_tree(directory):
    return {path.name: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.mark.parametrize("write", [write_atomically, write_durably])
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_replacement_writes_through_symlink_and_keeps_mode(tmp_path, write, mode):
    (tmp_path / "other").mkdir()
    (target_path := write_file(tmp_path / "other" / "target.bin", "old")).chmod(mode)
    (link_path := tmp_path / "link.txt").symlink_to("other/target.bin")

    write(link_path, b"new")

    assert link_path.is_symlink() and target_path.stat().st_mode & 0o777 == mode
    assert read_tree(tmp_path) == {"other": False, "target.bin": b"new", "link.txt": b"new"}


def test_temporary_file_of_private_file_is_private(tmp_path):
    (path := write_file(tmp_path / "a.txt", "old")).chmod(0o600)
    with atomic_output_path(path) as temporary_path:
        temporary_path.write_text("new")
        assert temporary_path.stat().st_mode & 0o777 == 0o600


def test_replacement_is_synced_before_rename(tmp_path, monkeypatch):
    path, synced_states = write_file(tmp_path / "a.txt", "old"), []
    monkeypatch.setattr(
        os, "fsync", lambda descriptor: synced_states.append((os.fstat(descriptor).st_size, path.read_text()))
    )
    write_atomically(path, b"longer")
    assert synced_states == [(6, "old")]


@pytest.mark.parametrize(
    ("error_number", "code"), [(errno.ENOSPC, "disk.full"), (errno.EIO, "output.write_failed")]
)
@pytest.mark.parametrize("has_filename", [False, True])
def test_write_error_names_destination(tmp_path, error_number, code, has_filename):
    path = write_file(tmp_path / "a.txt", "old")
    with expect_error(OutputError, code, path) as raised, atomic_output_path(path) as temporary_path:
        raise OSError(error_number, os.strerror(error_number), str(temporary_path) if has_filename else None)
    assert temporary_path.name not in str(raised.value) and read_tree(tmp_path) == {"a.txt": b"old"}
    assert isinstance(raised.value, OSError) and raised.value.errno == error_number
    copied_error = pickle.loads(pickle.dumps(raised.value))  # Simulate transfer from a worker process.
    assert (str(copied_error), copied_error.code) == (str(raised.value), code)


def test_error_about_input_is_not_attributed_to_output(tmp_path):
    with pytest.raises(FileNotFoundError), atomic_output_path(tmp_path / "a.txt"):
        (tmp_path / "missing.txt").read_text()


def test_pipe_is_never_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (link_path := tmp_path / "a.txt").symlink_to("pipe")
    with expect_error(OutputError, "output.not_regular", link_path):
        check_output_file(link_path, force=True)
    with expect_error(OutputError, "output.not_regular", link_path):
        write_atomically(link_path, b"new")


@pytest.mark.parametrize("failing_name", ["a.txt", "new.txt", "directory", None])
def test_transaction_changes_all_paths_or_none(tmp_path, monkeypatch, failing_name):
    (tmp_path / "directory").mkdir()
    for name in ("a.txt", "stale.txt", "directory/old.txt"):
        write_file(tmp_path / name, "old")
    original_tree, replace_path = read_tree(tmp_path), Path.replace

    def replace_or_fail(path, destination):
        if destination.name == failing_name:
            raise OSError(errno.EIO, "Input/output error", str(path))
        return replace_path(path, destination)

    def write_outputs():
        with atomic_outputs() as transaction:
            transaction.remove_path(tmp_path / "stale.txt")
            for name in ("a.txt", "new.txt"):
                with transaction.stage_path(tmp_path / name) as temporary_path:
                    temporary_path.write_text("new")
            with transaction.stage_path(tmp_path / "directory") as temporary_path:
                temporary_path.mkdir()

    monkeypatch.setattr(Path, "replace", replace_or_fail)
    monkeypatch.setattr(os, "sync", lambda: None)
    if failing_name:
        with expect_error(OutputError, "output.write_failed", tmp_path / failing_name):
            write_outputs()
        assert read_tree(tmp_path) == original_tree
    else:
        write_outputs()
        assert read_tree(tmp_path) == {"a.txt": b"new", "new.txt": b"new", "directory": False}
