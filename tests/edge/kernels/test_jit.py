"""Tests that the kernel cache tracks every form of import and does not depend on the source directory."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

IMPORT_FORMS = {
    "name": ("from steadyedge_sample.constants import VALUE", "VALUE"),
    "module": ("from steadyedge_sample import constants", "constants.VALUE"),
    "absolute": ("import steadyedge_sample.constants", "steadyedge_sample.constants.VALUE"),
    "relative": ("from .constants import VALUE", "VALUE"),
    "re-export": ("from steadyedge_sample import VALUE", "VALUE"),
}
PRINT_DIGEST = """
from steadyedge.kernels.source_digest import compute_source_digest
print(compute_source_digest("steadyedge_sample.caller"))
"""
PRINT_RESULT_AND_HIT_COUNT = """
from steadyedge_sample.caller import get_value
print(get_value(), len(get_value.stats.cache_hits))
"""


def write_package(directory, value, import_line, expression):
    package = directory / "steadyedge_sample"
    package.mkdir(parents=True, exist_ok=True)
    (package / "__init__.py").write_text("from steadyedge_sample.constants import VALUE\n")
    (package / "constants.py").write_text(f"VALUE = {value}\n")
    (package / "caller.py").write_text(
        f"from steadyedge.kernels.jit import kernel\n{import_line}\n"
        f"@kernel\ndef get_value():\n    return {expression}\n"
    )


def run_python(code, directory, cache_directory=""):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache_directory)}
    command = [sys.executable, "-B", "-c", code]
    return subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("import_form", IMPORT_FORMS)
def test_source_digest_changes_with_imported_module(tmp_path, import_form):
    digests = set()
    for constant_value in (1, 2):
        write_package(tmp_path, constant_value, *IMPORT_FORMS[import_form])
        digests.add(run_python(PRINT_DIGEST, tmp_path).stdout)

    assert len(digests) == 2


def test_source_digest_rejects_unresolvable_import(tmp_path):
    write_package(tmp_path, 1, "from steadyedge_sample.missing import VALUE", "VALUE")

    assert "ModuleNotFoundError" in run_python(PRINT_DIGEST, tmp_path).stderr


def test_kernel_cache_survives_move_and_is_invalidated_by_edit(tmp_path):
    original_directory, moved_directory, cache_directory = (
        tmp_path / "original",
        tmp_path / "moved",
        tmp_path / "cache",
    )
    write_package(original_directory, 1, *IMPORT_FORMS["module"])
    assert run_python(PRINT_RESULT_AND_HIT_COUNT, original_directory, cache_directory).stdout == "1 0\n"

    original_directory.rename(moved_directory)
    assert run_python(PRINT_RESULT_AND_HIT_COUNT, moved_directory, cache_directory).stdout == "1 1\n"

    write_package(moved_directory, 2, *IMPORT_FORMS["module"])
    assert run_python(PRINT_RESULT_AND_HIT_COUNT, moved_directory, cache_directory).stdout == "2 0\n"


def test_kernel_runs_with_unusable_cache_directory(tmp_path):
    write_package(tmp_path, 1, *IMPORT_FORMS["name"])
    (tmp_path / "file").touch()

    assert run_python(PRINT_RESULT_AND_HIT_COUNT, tmp_path, tmp_path / "file").stdout == "1 0\n"


def test_kernel_recompiles_and_repairs_corrupt_cache_file(tmp_path):
    write_package(tmp_path, 1, *IMPORT_FORMS["name"])
    cache_directory = tmp_path / "cache"
    run_python(PRINT_RESULT_AND_HIT_COUNT, tmp_path, cache_directory)
    (cache_path,) = (path for path in cache_directory.rglob("*") if path.is_file())
    cache_bytes = cache_path.read_bytes()

    for corrupt_data in (b"", cache_bytes[:-100], cache_bytes[:1000] + bytes(512) + cache_bytes[1512:]):
        cache_path.write_bytes(corrupt_data)
        assert run_python(PRINT_RESULT_AND_HIT_COUNT, tmp_path, cache_directory).stdout == "1 0\n"
    assert run_python(PRINT_RESULT_AND_HIT_COUNT, tmp_path, cache_directory).stdout == "1 1\n"
