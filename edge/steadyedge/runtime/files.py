"""File access: path validation, strict UTF-8 decoding, atomic writes and numbered output names."""

import errno
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import TextIOWrapper
from itertools import count
from pathlib import Path
from typing import BinaryIO, TextIO, TypeVar

from steadyedge_bridge.errors import InputError, OutputError

Handle = TypeVar("Handle")

MAX_TABLE_BYTES = 8 << 30
MAX_SETTINGS_BYTES = 1 << 20


class WriteError(OutputError, OSError):
    """A failed write. Its message names the user's path, and `errno` and `strerror` are the cause's."""

    __str__ = Exception.__str__

    @classmethod
    def from_cause(cls, path: Path, error_number: int | None, description: str) -> "WriteError":
        message, code = f"{path}: write failed: {description}.", "output.write_failed"
        if error_number in (errno.ENOSPC, errno.EDQUOT):
            message, code = f"{message} Free some space, or choose another disk.", "disk.full"
        error = cls(message, code=code)
        error.errno, error.strerror = error_number, description
        return error


def check_input_file(path: Path, max_bytes: int | None = None) -> None:
    """Raise InputError unless `path` is a readable, non-empty regular file of at most `max_bytes`."""
    if path.is_dir():
        raise InputError(f"{path}: is a directory. Specify a file.", code="file.is_directory")
    if not path.exists():
        raise InputError(f"{path}: no such file. Check the path.", code="file.not_found")
    if not path.is_file():
        raise InputError(
            f"{path}: is a pipe or a device, which cannot be read twice. Save its data to a regular file.",
            code="file.not_regular",
        )
    try:
        path.open("rb").close()
    except OSError as error:
        raise InputError(
            f"{path}: cannot be read: {error.strerror}. Check its permissions.", code="file.unreadable"
        ) from error
    if path.stat().st_size == 0:
        raise InputError(
            f"{path}: the file is empty. Check that it was recorded and copied completely.", code="file.empty"
        )
    if max_bytes is not None:
        check_file_size(path, max_bytes)


def check_file_size(path: Path, max_bytes: int) -> None:
    """Raise InputError if `path` is larger than `max_bytes`, without reading the file."""
    if (byte_count := path.stat().st_size) > max_bytes:
        raise InputError(
            f"{path}: its size of {byte_count} bytes exceeds the limit of {max_bytes >> 20} MiB for this "
            "file type. Check that it is the correct file.",
            code="file.too_large",
        )


@contextmanager
def open_utf8(path: Path, stream: BinaryIO | None = None) -> Iterator[TextIO]:
    """Stream the text of `path`, or of `stream`, an open part of it that starts at offset 0.

    Reading an invalid byte raises InputError. OSError propagates.
    """
    with TextIOWrapper(stream or path.open("rb"), encoding="utf-8-sig") as file:
        try:
            yield file
        except UnicodeDecodeError as error:
            # `error.object` is the chunk being decoded, which ends at the current file position.
            byte_offset = file.buffer.tell() - len(error.object) + error.start
            raise InputError(
                f"{path}: not UTF-8 text: invalid byte 0x{error.object[error.start]:02x} at offset "
                f"{byte_offset}. Save the file as UTF-8.",
                code="file.not_utf8",
            ) from error


def read_utf8(path: Path) -> str:
    """Read an entire text file, with the errors of `open_utf8`."""
    with open_utf8(path) as file:
        return file.read()


def check_output_directory(path: Path) -> None:
    """Raise OutputError if `path` exists but is not a directory. No directory is created."""
    if path.exists() and not path.is_dir():
        raise OutputError(
            f"{path}: is a file, but an output directory is required. Specify a directory.",
            code="output.not_a_directory",
        )


def check_output_file(path: Path, *, force: bool, input_paths: Iterable[Path | None] = ()) -> None:
    """Raise OutputError if `path` is unwritable, is one of `input_paths`, or exists without `force`."""
    directory = _resolve_symlink(path).parent
    if not directory.is_dir():
        raise OutputError(
            f"{path}: the directory {directory} does not exist. Create it first.",
            code="output.directory_missing",
        )
    if path.is_dir():
        raise OutputError(f"{path}: is a directory. Specify an output file.", code="output.is_directory")
    _reject_special_file(path)
    if not os.access(directory, os.W_OK):
        raise OutputError(
            f"{path}: no write permission in {directory}. Choose another directory.",
            code="output.permission_denied",
        )
    if not path.exists():
        return
    if any(input_path and input_path.exists() and path.samefile(input_path) for input_path in input_paths):
        raise OutputError(f"{path}: is also an input. Choose another output path.", code="output.is_input")
    if not force:
        raise OutputError(f"{path}: already exists. Pass --force to overwrite it.", code="output.exists")


class OutputTransaction:
    """Files and directories that replace their destinations together. `atomic_outputs` creates one."""

    def __init__(self) -> None:
        self._temporary_paths: dict[Path, Path] = {}
        self._removed_paths: list[Path] = []

    @contextmanager
    def stage_path(self, path: Path) -> Iterator[Path]:
        """Yield a temporary path with the suffix of `path`, at which the block creates a file or a directory.

        An OSError with the temporary path or no filename becomes a WriteError that names `path`.
        """
        temporary_path = self._temporary_paths[path] = get_temporary_path(path, os.getpid())
        with _translate_os_errors(path, temporary_path):
            _reject_special_file(path)
            if path.is_file():  # The replacement must not be readable by more users than `path` is.
                temporary_path.touch(stat.S_IMODE(path.stat().st_mode) | stat.S_IRUSR | stat.S_IWUSR)
            yield temporary_path

    def remove_path(self, path: Path) -> None:
        """Delete `path` on commit, if it exists. A symlink is deleted, not its target."""
        self._removed_paths.append(path)

    def commit(self) -> None:
        """Rename every staged path to its destination. If one rename fails, restore all destinations."""
        for path, temporary_path in self._temporary_paths.items():
            with _translate_os_errors(path):
                if path.exists():
                    _prepare_replacement(path, temporary_path)
        backup_paths = []
        with ExitStack() as rollback:
            for path in [*self._removed_paths, *self._temporary_paths]:
                is_staged = path in self._temporary_paths
                destination = _resolve_symlink(path) if is_staged else path
                is_only_change = len(self._temporary_paths) + len(self._removed_paths) == 1
                with _translate_os_errors(path):
                    # One rename replaces one file atomically. Anything else needs a backup for the rollback.
                    if os.path.lexists(destination) and not (is_only_change and is_staged and path.is_file()):
                        backup_path = destination.with_name(f".{destination.name}.{os.getpid()}.replaced")
                        destination.rename(backup_path)
                        rollback.callback(backup_path.rename, destination)
                        backup_paths.append(backup_path)
                    if is_staged:
                        self._temporary_paths[path].replace(destination)
                        if not is_only_change or backup_paths:
                            rollback.callback(_delete_path, destination)
            rollback.pop_all()
        for backup_path in backup_paths:
            _delete_path(backup_path)

    def delete_temporary_paths(self) -> None:
        for temporary_path in self._temporary_paths.values():
            _delete_path(temporary_path)


@contextmanager
def atomic_outputs() -> Iterator[OutputTransaction]:
    """Commit the yielded transaction if the block succeeds. Otherwise no destination changes.

    A symlink's target is replaced, not the symlink. A replacement is synced first, and keeps the mode and,
    where permitted, the owner of the file that it replaces.
    """
    transaction = OutputTransaction()
    try:
        yield transaction
        transaction.commit()
    finally:
        transaction.delete_temporary_paths()


@contextmanager
def atomic_output_path(path: Path) -> Iterator[Path]:
    """`atomic_outputs` for one file: yield a temporary path, and rename it if the block succeeds."""
    with atomic_outputs() as transaction, transaction.stage_path(path) as temporary_path:
        yield temporary_path


def get_temporary_path(path: Path, process_id: int) -> Path:
    """Return the temporary path at which the process `process_id` stages the output `path`."""
    destination = _resolve_symlink(path)
    return destination.with_name(f".{destination.stem}.{process_id}.partial{path.suffix}")


def write_durably(path: Path, data: bytes) -> None:
    """Write `data` to `path` atomically and fsync it, so that even a new file survives a power failure."""
    with atomic_output_path(path) as temporary_path, temporary_path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    with _translate_os_errors(path):
        sync_directory(_resolve_symlink(path).parent)


def sync_directory(directory: Path) -> None:
    """Persist directory entries. Otherwise a power failure can lose a new file whose data was synced."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        with suppress(OSError):  # Unsupported on some network and FUSE file systems.
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def iter_numbered_paths(
    directory: Path, prefix: str, suffix: str, name_pattern: re.Pattern[str], min_number: int = 1
) -> Iterator[Path]:
    """Yield `PREFIX-NNNN` + `suffix`, counting up from the highest number in `directory` plus one.

    `name_pattern` matches the names that occupy a number, which is its first group.
    """
    next_numbers = [number + 1 for number in _list_numbers(directory, name_pattern)]
    for number in count(max([min_number, *next_numbers])):
        yield directory / f"{prefix}-{number:04}{suffix}"


def iter_output_paths(path: Path) -> Iterator[Path]:
    """Yield `path` if neither it nor a numbered variant exists, then `STEM-0002.EXT` or the next number."""
    name_pattern = re.compile(rf"{re.escape(path.stem)}-(\d{{4,9}}){re.escape(path.suffix)}", re.IGNORECASE)
    if not _list_numbers(path.parent, name_pattern) and not os.path.lexists(path):
        yield path
    yield from iter_numbered_paths(path.parent, path.stem, path.suffix, name_pattern, min_number=2)


def reserve_numbered_path(
    candidates: Iterator[Path], create: Callable[[Path], Handle]
) -> tuple[Path, Handle]:
    """Create the first free path of `candidates`, and return it with the result of `create`.

    `create` must raise FileExistsError for an existing path, so that two processes never get the same one.
    """
    while True:
        path = next(candidates)
        with suppress(FileExistsError):
            return path, create(path)


def _list_numbers(directory: Path, name_pattern: re.Pattern[str]) -> list[int]:
    return [int(match[1]) for path in directory.iterdir() if (match := name_pattern.fullmatch(path.name))]


def _resolve_symlink(path: Path) -> Path:
    return Path(os.path.realpath(path)) if path.is_symlink() else path


def _reject_special_file(path: Path) -> None:
    """Raise OutputError if `path` is a device node or a pipe, which a rename would replace."""
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise OutputError(
            f"{path}: is a pipe or a device. Specify a regular file.", code="output.not_regular"
        )


@contextmanager
def _translate_os_errors(path: Path, temporary_path: Path | None = None) -> Iterator[None]:
    """Convert an OSError in the block to a WriteError for `path`.

    If `temporary_path` is given, an error that names a file outside it concerns an input, and propagates.
    """
    try:
        yield
    except OSError as error:
        is_other_file = temporary_path and error.filename and temporary_path.name not in str(error.filename)
        if is_other_file or isinstance(error, WriteError):
            raise
        raise WriteError.from_cause(path, error.errno, error.strerror or str(error)) from error


def _prepare_replacement(path: Path, temporary_path: Path) -> None:
    """Sync `temporary_path`, and give it the owner and the mode of `path`."""
    if temporary_path.is_dir():
        os.sync()  # One fsync for each of an export's images would take minutes.
    else:
        with temporary_path.open("rb") as file:
            os.fsync(file.fileno())
    stat_result = path.stat()
    # Only root can change the owner, and FAT has neither owners nor modes.
    for user_id, group_id in ((-1, stat_result.st_gid), (stat_result.st_uid, -1)):
        with suppress(OSError):
            os.chown(temporary_path, user_id, group_id)
    if path.is_dir() == temporary_path.is_dir():
        with suppress(OSError):
            temporary_path.chmod(stat.S_IMODE(stat_result.st_mode))


def _delete_path(path: Path) -> None:
    """Delete `path` recursively. Ignore OSError, which would hide the exception that caused the cleanup."""
    with suppress(OSError):
        if path.is_dir() and not path.is_symlink():
            # `shutil.rmtree` would hold a whole directory listing in memory, with an entry for each image.
            with os.scandir(path) as entries:
                for entry in entries:
                    _delete_path(Path(entry.path))
            shutil.rmtree(path)
        else:
            path.unlink()
