import contextlib
import math

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from steadyedge.inputs.tables.sensors import read_frame_times, read_gyro, read_ois
from steadyedge_bridge.errors import InputError, SteadyEdgeError
from tests.support.assertions import collect_diagnostics, expect_error
from tests.support.input_files import write_file

TIMES_NS = 1_000_000_000 + 5_000_000 * np.arange(30)
RATES = np.column_stack([np.arange(30) / 8, np.full(30, -0.25), np.full(30, 1.5)])
GCSV_METADATA = "GYROFLOW IMU LOG\nversion,1.3\nid,test\norientation,YxZ\ntscale,0.001\ngscale,0.5\n"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table.csv"


def format_table(header, row_format="{s},{x},{y},{z}", newline="\n"):
    rows = [
        row_format.format(
            ns=time_ns, us=time_ns // 1000, ms=time_ns // 10**6, s=time_ns / 1e9, x=x, y=y, z=z, i=index
        )
        for index, (time_ns, (x, y, z)) in enumerate(zip(TIMES_NS, RATES, strict=True))
    ]
    return newline.join(([header] if header else []) + rows) + newline


REFERENCE_TABLE = format_table("t_s,wx,wy,wz")
EQUIVALENT_TABLES = {
    "reference": REFERENCE_TABLE,
    "no header": format_table(""),
    "no final newline": REFERENCE_TABLE.rstrip(),
    "BOM and CRLF": "\ufeff" + format_table("T_S,WX,WY,WZ", newline="\r\n"),
    "CR": format_table("t,x,y,z", newline="\r"),
    "decimal comma": format_table("Zeit;x;y;z", "{s};{x};{y};{z}").replace(".", ","),
    "quoted decimal comma": format_table("t,x,y,z", '"{s}","{x}","{y}","{z}"').replace(".", ","),
    "tabs": format_table("time (s)\tgyro x\tgyro y\tgyro z", "{s}\t{x}\t{y}\t{z}"),
    "spaces": format_table("# t gx gy gz", "  {s}   {x} {y}  {z}"),
    "title": "Flight 3, 2 May\n\n" + REFERENCE_TABLE,
    "empty rows": format_table("t,x,y,z", newline="\n,,,\n\n"),
    "empty columns": format_table(",t,x,y,z,", ",{s},{x},{y},{z},"),
    "implicit ms": format_table("", "{ms},{x},{y},{z},0,0,9.8"),
    "implicit us": format_table("timestamp,gx,gy,gz", "{us},{x},{y},{z}"),
    "implicit ns": format_table("", "{ns},{x},{y},{z}"),
    "explicit us": format_table("Time [µs],GyrX,GyrY,GyrZ", "{us},{x},{y},{z}"),
    "units row": format_table("time,x,y,z\nms,-,-,-", "{ms},{x},{y},{z}"),
    "dashes for units": format_table("n,t,ax,ay,az,gx,gy,gz\n-,-,-,-,-,-,-,-", "{i},{s},0,0,9.8,{x},{y},{z}"),
    "accelerometer first": format_table("n,t,ax,ay,az,gx,gy,gz", "{i},{s},0,0,9.8,{x},{y},{z}"),
    "axes reversed": format_table("time,seconds_elapsed,z,y,x", "{ns},{s},{z},{y},{x}"),
    "betaflight": format_table("loop,time,gyroADC[0],gyroADC[1],gyroADC[2]", "{i},{us},{x},{y},{z}"),
    "ros": format_table(
        "%time,field.orientation.x,field.angular_velocity.x,field.angular_velocity.y,field.angular_velocity.z",
        "{ns},0,{x},{y},{z}",
    ),
    "text column": format_table("sensor,t,x,y,z", "imu,{s},{x},{y},{z}"),
    "repeated header": REFERENCE_TABLE.replace("\n1.1,", "\nt_s,wx,wy,wz\n1.1,"),
    "NUL padding": REFERENCE_TABLE + "\0" * 5000,
    "NUL padding longer than a line": REFERENCE_TABLE + "\0" * 300_000,
    "end-of-file character": REFERENCE_TABLE + "\x1a",
}


@pytest.mark.parametrize("name", EQUIVALENT_TABLES)
def test_read_gyro_gives_same_samples_for_equivalent_tables(path, name):
    with collect_diagnostics() as collector:
        gyro, calibration = read_gyro(write_file(path, EQUIVALENT_TABLES[name]))

    assert np.array_equal(gyro.time_ns, TIMES_NS)
    assert np.array_equal(gyro.rate_rad_s, RATES)
    assert (calibration.gyro_scale, calibration.camera_from_gyro, collector.codes) == (
        None,
        None,
        ["table.columns"],
    )


@pytest.mark.parametrize(
    ("unit", "scale"), [("deg/s", math.pi / 180), ("°/s", math.pi / 180), ("rad s^-1", 1)]
)
def test_read_gyro_converts_rate_unit_in_header(path, unit, scale):
    header = "t," + ",".join(f"Gyroscope {axis} ({unit})" for axis in "XYZ")

    gyro, calibration = read_gyro(write_file(path, format_table(header)))

    assert np.allclose(gyro.rate_rad_s, RATES * scale)
    assert calibration.gyro_scale == 1


@pytest.mark.parametrize("irregular_rows", ["", ",,,\nnan,1,2,3\n"])
def test_read_gyro_parses_19_digit_timestamps_exactly(path, irregular_rows):
    times_ns = [1403715273262142977 + 5_000_001 * index for index in range(9)]

    gyro, _ = read_gyro(
        write_file(path, "".join(f"{time_ns},1,2,3\n" for time_ns in times_ns) + irregular_rows)
    )

    assert gyro.time_ns.tolist() == times_ns


def test_read_gyro_preserves_missing_rates_and_non_monotonic_timestamps(path):
    gyro, _ = read_gyro(write_file(path, REFERENCE_TABLE + "1.2,NaN,,3\n1.1,1,2,3\n1.1,1,2,3\n"))

    assert np.isnan(gyro.rate_rad_s[30, :2]).all()
    assert gyro.time_ns[30:].tolist() == [1_200_000_000, 1_100_000_000, 1_100_000_000]


PARTIAL_ROWS = {
    "within a number": b"1.15,0.3,-",
    "within a multi-byte character": "1.15,0.3,−".encode()[:-1],
    "before NUL padding": b"1.15,0.3,-0.25,1" + bytes(300_000),
    "before erased flash": b"1.15,0.3" + b"\xff" * 4096,
}


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("name", PARTIAL_ROWS)
def test_read_gyro_skips_and_reports_truncated_last_row(path, name, newline):
    write_file(path, format_table("t_s,wx,wy,wz", newline=newline).encode() + PARTIAL_ROWS[name])

    with collect_diagnostics() as collector:
        gyro, _ = read_gyro(path)

    assert np.array_equal(gyro.rate_rad_s, RATES)
    diagnostic, _ = collector.diagnostics
    assert (diagnostic.code, diagnostic.values["line_number"]) == ("table.truncated", 32)


def test_read_gyro_with_multiple_blocks_reads_all_rows_and_locates_errors(path):
    text = "t_ms,x,y,z\n" + "".join(f"{index},{index},0.5,0.25\n" for index in range(40_000))

    gyro, _ = read_gyro(write_file(path, text))

    assert np.array_equal(gyro.time_ns, np.arange(40_000) * 10**6)
    assert np.array_equal(gyro.rate_rad_s[:, 0], np.arange(40_000))
    with expect_error(InputError, "table.invalid_number", "line 39002", "'oops'"):
        read_gyro(write_file(path, text.replace(",39000,", ",oops,")))
    with expect_error(InputError, "file.not_utf8", text.index(",39000,") + 1):
        read_gyro(write_file(path, text.replace(",39000,", ",°,").encode("cp1252")))


def test_read_gyro_decimates_high_rate_log_without_averaging_across_gaps(path):
    input_times_s = np.delete(np.arange(16_000) / 8000, slice(9001, 9802))
    rows = [f"{time_s:.6f},{np.sin(300 * time_s):.6f},0,1" for time_s in input_times_s]
    rows[5001] = f"{input_times_s[5001]:.6f},nan,0,1"

    gyro, _ = read_gyro(write_file(path, "t_s,x,y,z\n" + "\n".join(rows)))

    output_times_s, rates = gyro.time_ns / 1e9, gyro.rate_rad_s[:, 0]
    assert len(output_times_s) == pytest.approx(len(input_times_s) / 4, rel=0.01)
    assert np.nanmax(np.abs(rates - np.sin(300 * output_times_s))) < 0.002
    assert np.isnan(rates).sum() == 1
    assert np.diff(output_times_s).max() > 0.1


# Each value is a tuple: the file content, the expected error code, and the expected message substrings.
INVALID_TABLES = {
    "empty": ("", "file.empty"),
    "header only": ("t,x,y,z\n", "table.no_rows"),
    "two axes": (format_table("t,x,y", "{s},{x},{y}"), "table.no_rows"),
    "accelerometer only": (format_table("t,ax,ay,az"), "table.columns_not_found"),
    "short row": (REFERENCE_TABLE + "1.2,3\n1.3,1,2,3\n", "table.cell_count_mismatch", "line 32", "2 cells"),
    "long row": (REFERENCE_TABLE + "1.2,0,5,2,3\n", "table.cell_count_mismatch", "line 32", "5 cells"),
    "text in first row": (
        REFERENCE_TABLE.replace("\n1.0,0.0,", "\n1.0,oops,"),
        "table.invalid_number",
        "line 2",
    ),
    "UTF-16": (REFERENCE_TABLE.encode("utf-16"), "file.not_utf8"),
    "cp1252": (EQUIVALENT_TABLES["explicit us"].encode("cp1252"), "file.not_utf8", "0xb5"),
    "rounded timestamps": (format_table("t,x,y,z", "1.4E+18,{x},{y},{z}"), "table.timestamps_not_increasing"),
    "wrong time unit": (format_table("t_ns,x,y,z", "{ms},{x},{y},{z}"), "table.rate_out_of_range"),
    "timestamp overflow": (REFERENCE_TABLE + "1e300,1,2,3\n", "table.timestamp_out_of_range"),
    "long line": (REFERENCE_TABLE * 20 + "1," * 200_000, "table.line_too_long"),
    "unit in cells": (format_table("t,x,y,z", "{s} s,{x},{y},{z}"), "table.no_rows", "Line 30", "'1.14 s,"),
    "space as thousands separator": (
        format_table("t;x;y;z", "1\xa0000\xa0{i:03};1\xa0001;1\xa0002;1\xa0003"),
        "table.no_rows",
    ),
    "comma as thousands separator": (
        't_ms,x,y,z\n0,841,0,0\n2,960,0,0\n4,"1,025",0,0\n',
        "table.thousands_separator",
        "column 2",
        "'1,025'",
    ),
    "gcsv orientation": (
        GCSV_METADATA.replace("YxZ", "XXZ") + EQUIVALENT_TABLES["implicit ms"],
        "gcsv.invalid_orientation",
        "'XXZ'",
    ),
    "gcsv scale": (
        GCSV_METADATA.replace("0.5", "big") + REFERENCE_TABLE,
        "gcsv.invalid_number",
        "gscale",
        "'big'",
    ),
}


@pytest.mark.parametrize("name", INVALID_TABLES)
def test_read_gyro_rejects_invalid_table(path, name):
    content, expected_code, *expected_values = INVALID_TABLES[name]

    with expect_error(InputError, expected_code, path, *expected_values):
        read_gyro(write_file(path, content))


def test_read_gyro_with_gcsv_returns_scale_extrinsics_and_readout(path):
    metadata = GCSV_METADATA + "frame_readout_time,15.5\nframe_readout_direction,1\n"
    write_file(path, metadata + format_table("t,gx,gy,gz,ax,ay,az", "{ms},{x},{y},{z},0,0,1"))

    gyro, calibration = read_gyro(path)

    assert np.array_equal(gyro.time_ns, TIMES_NS)
    assert np.array_equal(gyro.rate_rad_s, RATES / 2)
    # Gyroflow's manual specifies YxZ for a sensor with x right, y up and z backwards.
    assert np.array_equal(calibration.camera_from_gyro, np.diag([1, -1, -1]))
    assert (calibration.gyro_scale, calibration.readout_s, calibration.offset_s) == (1, -0.0155, None)


@pytest.mark.parametrize(
    "text",
    [
        "t_s\n0.5\n0.54\n0.58\n",
        "t_s\n0,5\n0,54\n0,58\n",
        "# timecode format v2\n500.000\n540.000\n580.000\n",
        "0,500000\n1,540000\n2,580000\n",
        "frame,exposure_time,SensorTimestamp\n0,1,500000000\n1,1,540000000\n2,1,580000000\n",
    ],
)
def test_read_frame_times_accepts_common_formats(path, text):
    assert read_frame_times(write_file(path, text)).time_ns.tolist() == [
        500_000_000,
        540_000_000,
        580_000_000,
    ]


def test_read_frame_times_reads_exposure_column(path):
    frame_times = read_frame_times(write_file(path, "t_s,exposure_us\n0,800\n0.04,900\n"))

    assert frame_times.exposure_ns.tolist() == [8e5, 9e5]


def test_read_frame_times_rejects_missing_timestamp(path):
    with expect_error(InputError, "table.missing_timestamp", "row 3"):
        read_frame_times(write_file(path, "t_s\n0\n0.04\nnan\n0.12\n"))


@pytest.mark.parametrize(
    ("cell", "expected_code", "expected_location"),
    [
        ("n/a", "table.missing_timestamp", "row 1"),
        ("#DIV/0!", "table.missing_timestamp", "row 1"),
        ("about 0.5", "table.invalid_number", "line 2"),
    ],
)
def test_read_frame_times_does_not_parse_corrupt_first_row_as_header(
    path, cell, expected_code, expected_location
):
    with expect_error(InputError, expected_code, expected_location):
        read_frame_times(write_file(path, f"t_s\n{cell}\n0.54\n0.58\n0.62\n"))


def format_frame_table(row_index, replacement_cell):
    cells = [replacement_cell if index == row_index else 5000 + 40_000 * index for index in range(9)]
    return "t_us,exposure_us\n" + "".join(f"{cell},80\n" for cell in cells)


@pytest.mark.parametrize("row_index", [0, 2])
@pytest.mark.parametrize("cell", ["", "n/a", "#DIV/0!"])
def test_read_frame_times_with_exposures_rejects_missing_timestamp(path, cell, row_index):
    with expect_error(InputError, "table.missing_timestamp", f"row {row_index + 1}"):
        read_frame_times(write_file(path, format_frame_table(row_index, cell)))


@pytest.mark.parametrize("row_index", [0, 2])
def test_read_frame_times_with_exposures_rejects_text_timestamp(path, row_index):
    with expect_error(InputError, "table.invalid_number", f"line {row_index + 2}"):
        read_frame_times(write_file(path, format_frame_table(row_index, "about 5000")))


@pytest.mark.parametrize("row_index", [0, 2])
def test_read_frame_times_accepts_full_width_digits(path, row_index):
    assert len(read_frame_times(write_file(path, format_frame_table(row_index, "５０００"))).time_ns) == 9


def test_read_frame_times_does_not_split_cells_at_thousands_separators(path):
    with expect_error(InputError, "table.no_rows"):
        read_frame_times(write_file(path, "t_us;exposure_us\n5 000;8 000\n38 333;8 001\n71 666;8 002\n"))


def test_read_ois_finds_columns_by_name(path):
    ois = read_ois(write_file(path, format_table("id,ois_y,ois_x,time_ms", "{i},{y},{x},{ms}")))

    assert np.array_equal(ois.time_ns, TIMES_NS)
    assert np.array_equal(ois.position, RATES[:, :2])


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@settings(derandomize=True, max_examples=150, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.sampled_from(
        [
            *(EQUIVALENT_TABLES[name] for name in ("reference", "implicit ns", "spaces", "decimal comma")),
            GCSV_METADATA + EQUIVALENT_TABLES["implicit ms"],
        ]
    ),
    st.lists(
        st.tuples(st.integers(0, 200), st.integers(0, 400), st.text(',;\t\n "#.-e019nat\0é', max_size=6))
    ),
)
def test_table_readers_with_corrupt_table_return_samples_or_raise_user_error(path, text, edits):
    for offset, length, replacement in edits[:3]:
        text = text[:offset] + replacement + text[offset + length :]
    write_file(path, text)

    with contextlib.suppress(SteadyEdgeError):
        gyro, _ = read_gyro(path)
        assert gyro.rate_rad_s.shape == (len(gyro.time_ns), 3)
    with contextlib.suppress(SteadyEdgeError):
        assert read_frame_times(path).time_ns.dtype == np.int64
    with contextlib.suppress(SteadyEdgeError):
        assert read_ois(path).position.shape[1] == 2
