"""Writes rig files, preserving the comments, key order and explicit defaults of the source file."""

from collections.abc import Mapping, MutableMapping
from pathlib import Path
from typing import Any

import tomlkit
from platformdirs import user_config_path

from steadyedge.rig.schema import Rig
from steadyedge.runtime.files import read_utf8, write_durably


def get_default_rig_path() -> Path:
    """Return the path of the rig file that commands use without `--rig`."""
    return user_config_path("steadyedge") / "rig.toml"


def save_rig(rig: Rig, path: Path, source_path: Path | None = None, table_comment: str | None = None) -> None:
    """Write `rig` to `path`, as an edit of `source_path` if that file exists.

    `table_comment` is attached to the header of each new table.
    """
    source_text, newline = Rig().to_toml(), "\n"
    if source_path and source_path.exists():
        source_text = read_utf8(source_path)
        newline = "\r\n" if b"\r\n" in source_path.read_bytes() else "\n"
    document = tomlkit.parse(source_text)
    old_tables, new_tables = _dump_tables(Rig.from_toml(source_text, str(source_path))), _dump_tables(rig)
    for key, value in new_tables.items():
        if table_comment and isinstance(value, dict) and key not in document:
            document[key] = tomlkit.table().comment(table_comment)
    _apply_changes(document, old_tables, new_tables)
    path = path.resolve()  # Replace a symlink's target, not the symlink.
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists():
        # This open fails for a read-only file, which the atomic rename would otherwise replace.
        path.open("ab").close()
    write_durably(path, document.as_string().replace("\n", newline).encode())


def _dump_tables(rig: Rig) -> dict[str, Any]:
    return tomlkit.parse(rig.to_toml()).unwrap()


def _apply_changes(
    table: MutableMapping[str, Any], old_values: Mapping[str, Any], new_values: Mapping[str, Any]
) -> None:
    for key in old_values.keys() - new_values.keys():
        del table[key]
    for key, value in new_values.items():
        if isinstance(value, dict) and key in table:
            _apply_changes(table[key], old_values.get(key, {}), value)
        elif value != old_values.get(key):
            table[key] = value
