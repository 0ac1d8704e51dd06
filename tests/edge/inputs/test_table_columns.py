import json
import math

import numpy as np
import pytest

from steadyedge.inputs.tables.gyro_format import parse_gyro_format
from steadyedge.inputs.tables.sensors import read_frame_times, read_gyro, read_ois
from steadyedge_bridge.errors import ConfigError, InputError
from tests.support.assertions import collect_diagnostics, expect_error
from tests.support.input_files import write_file

ROW_COUNT = 40
TIMES_NS = 59_900_000_000 + 5_000_000 * np.arange(ROW_COUNT)
RATES = np.round(0.3 * np.sin(np.arange(ROW_COUNT)[:, None] * [0.9, 1.3, 2.1] + 1), 4)
GRAVITY = "0.1,9.8,-0.2"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table.csv"


def format_table(header, row_format):
    rows = []
    for index, (time_ns, (x, y, z)) in enumerate(zip(TIMES_NS.tolist(), RATES, strict=True)):
        cosine, sine = round(math.cos(index / 9), 6), round(math.sin(index / 9), 6)
        values_by_placeholder = {
            "s": time_ns / 1e9,
            "us": time_ns // 1000,
            "ns": time_ns,
            "sec": time_ns // 10**9,
            "nanosec": time_ns % 10**9,
            "arrival": time_ns + 3_000_000 + index % 3 * 900_000,
            "i": index,
            "rates": f"{x},{y},{z}",
            "accel": GRAVITY,
            "quaternion": f"0,0,{sine},{cosine}",
            "matrix": f"{cosine},{-sine},0,{sine},{cosine},0,0,0,1",
        }
        rows.append(row_format.format(x=x, y=y, z=z, **values_by_placeholder))
    return "\n".join(([header] if header else []) + rows) + "\n"


ARDUPILOT_FORMATS = (
    "FMT, 128, 89, FMT, BBnNZ, Type,Length,Name,Format,Columns\n"
    "FMT, 70, 36, IMU, QBffffff, TimeUS,I,GyrX,GyrY,GyrZ,AccX,AccY,AccZ\n" + "PARM, 1, NAME, 2, 3, 4\n" * 900
)
GYRO_TABLES = {
    "mavlink": ("time_usec,xacc,yacc,zacc,xgyro,ygyro,zgyro", "{us},{accel},{rates}"),
    "mavlink attitude": ("t,roll,pitch,yaw,rollspeed,pitchspeed,yawspeed", "{s},1,2,3,{rates}"),
    "px4": (
        "timestamp,timestamp_sample,gyro_rad[0],gyro_rad[1],gyro_rad[2]",
        "{arrival},{us},{rates}",
    ),
    "angles first": ("t,AngleX,AngleY,AngleZ,wx,wy,wz", "{s},1,2,3,{rates}"),
    "unit of g first": ("t,X (g),Y (g),Z (g),X (rad/s),Y (rad/s),Z (rad/s)", "{s},0,1,0,{rates}"),
    "body rates": ("t,p,q,r", "{s},{rates}"),
    "two gyros in columns": ("t,gyro1_x,gyro2_x,gyro2_y,gyro1_y,gyro1_z,gyro2_z", "{s},{x},7,7,{y},{z},7"),
    "ardupilot log": (
        ARDUPILOT_FORMATS,
        "IMU, {us}, 0, {rates}, {accel}\nIMU, {us}, 1, 7,7,7, {accel}\nATT, {us}, 0, 1, 2, 3, 4, 5, 6",
    ),
    "two instances": (
        "timestamp,TimeUS,I,GyrX,GyrY,GyrZ",
        "{arrival},{us},1,7,7,7\n{arrival},{us},0,{rates}",
    ),
    "sensor labels": ("sensor,t,x,y,z", "accel,{s},{accel}\ngyro,{s},{rates}"),
    "ros 1": (
        "%time,field.header.seq,field.header.stamp,field.angular_velocity.x,field.angular_velocity.y,"
        "field.angular_velocity.z",
        "{arrival},{i},{ns},{rates}",
    ),
    "ros 1 without stamps": ("%time,field.header.stamp,wx,wy,wz", "{ns},0,{rates}"),
    "ros 2": ("time,header.stamp.sec,header.stamp.nanosec,wx,wy,wz", "{arrival},{sec},{nanosec},{rates}"),
    "index and unnamed time": ("Nr,Zeit,x,y,z", "{i},{s},{rates}"),
    "headerless, time last": ("", "{rates},{ns}"),
    "headerless, index first": ("", "{i},{s},{rates}"),
    "headerless, accelerometer first": ("", "{s},{accel},{rates}"),
    "headerless, quaternion last": ("", "{s},{rates},{accel},{quaternion}"),
}


@pytest.mark.parametrize("name", GYRO_TABLES)
def test_read_gyro_selects_sample_time_and_rates_of_first_gyro(path, name):
    gyro, _ = read_gyro(write_file(path, format_table(*GYRO_TABLES[name])))

    assert np.array_equal(gyro.time_ns, TIMES_NS)
    assert np.array_equal(gyro.rate_rad_s, RATES)


OTHER_TABLES = {
    "unknown names": ("t,a,b,c", "{s},{rates}", "table.columns_not_found"),
    "mavlink accelerometer": ("t,xacc,yacc,zacc", "{s},{accel}", "table.columns_not_found"),
    "accelerometer in g": ("t,x (g),y (g),z (g)", "{s},{rates}", "table.columns_not_found"),
    "angles": ("t,roll,pitch,yaw", "{s},{rates}", "table.columns_not_found"),
    "angles in degrees": ("t,angle_x_deg,angle_y_deg,angle_z_deg", "{s},{rates}", "table.columns_not_found"),
    "quaternion": ("t,x,y,z,w", "{s},{quaternion}", "table.columns_not_found"),
    "matrix": ("t,r11,r12,r13,r21,r22,r23,r31,r32,r33", "{s},{matrix}", "table.columns_not_found"),
    "unnamed accelerometer": ("t,x,y,z", "{s},{accel}", "table.not_gyro_rates"),
    "header with too few names": ("t,gx,gy,gz", "{s},7.5,{rates}", "table.header_mismatch"),
    "index without time": ("index,gx,gy,gz", "{i},{rates}", "table.time_column_not_found"),
    "mixed units": ("t,gx_dps,gy_rad_s,gz_dps", "{s},{rates}", "table.mixed_units"),
    "headerless accelerometer": ("", "{s},{accel}", "table.not_gyro_rates"),
    "headerless accelerometer and temperature": ("", "{s},{accel},25.5,{rates}", "table.not_gyro_rates"),
    "headerless instance": ("", "{s},0,{rates}", "table.not_gyro_rates"),
    "headerless matrix": ("", "{s},{matrix}", "table.not_gyro_rates"),
    "headerless pose": ("", "{s},{rates},{quaternion}", "table.not_gyro_rates"),
    "headerless index without time": ("", "{i},{rates}", "table.time_column_not_found"),
}


@pytest.mark.parametrize("name", OTHER_TABLES)
def test_read_gyro_rejects_other_quantities(path, name):
    header, row_format, expected_code = OTHER_TABLES[name]

    with expect_error(InputError, expected_code, path):
        read_gyro(write_file(path, format_table(header, row_format)))


def test_read_gyro_reports_columns_and_units(path):
    with collect_diagnostics() as collector:
        read_gyro(write_file(path, format_table("n,time,gz (dps),gy (dps),gx (dps)", "{i},{us},{rates}")))

    (diagnostic,) = collector.diagnostics
    assert (diagnostic.code, diagnostic.level) == ("table.columns", "ok")
    assert diagnostic.values["column_numbers"] == {"time": [2], "rates": [5, 4, 3]}
    assert diagnostic.values["units"] == {"time": "µs", "rates": "deg/s"}


@pytest.mark.parametrize("columns", ["clock,c,B,a", "2, 5,4,3", ("clock", 5, 4, 3)])
def test_gyro_columns_selects_by_name_or_number(path, columns):
    write_file(path, format_table("t,clock (us),a,b,c", "{arrival},{us},{z},{y},{x}"))

    gyro, _ = read_gyro(path, parse_gyro_format(columns, None))

    assert np.array_equal(gyro.time_ns, TIMES_NS)
    assert np.array_equal(gyro.rate_rad_s, RATES)


@pytest.mark.parametrize("header", ["t,gx,gy,gz", "t,gx_rad_s,gy_rad_s,gz_rad_s", "t,gx_dps,gy_dps,gz_dps"])
@pytest.mark.parametrize(("unit", "degrees_per_unit"), [("deg/s", 1), ("°/s", 1), ("0.061 dps", 0.061)])
def test_gyro_unit_overrides_header(path, header, unit, degrees_per_unit):
    write_file(path, format_table(header, "{s},{rates}"))

    gyro, calibration = read_gyro(path, parse_gyro_format(None, unit))

    assert np.allclose(gyro.rate_rad_s * calibration.gyro_scale, np.radians(RATES * degrees_per_unit))


@pytest.mark.parametrize(
    ("columns", "unit", "expected_code"),
    [
        ("t,gx,gy", None, "option.invalid_gyro_columns"),
        ("t,gx,2,gz", None, "option.invalid_gyro_columns"),
        ("t,gx,gy,missing", None, "option.gyro_column_not_found"),
        ("0,1,2,3", None, "option.gyro_column_not_found"),
        *(
            (None, unit, "option.invalid_gyro_unit")
            for unit in ("", "g", "deg/h", "0dps", "0,06 dps", "rad/ms")
        ),
    ],
)
def test_invalid_gyro_format_is_rejected(path, columns, unit, expected_code):
    with expect_error(ConfigError, expected_code):
        read_gyro(
            write_file(path, format_table("t,gx,gy,gz", "{s},{rates}")), parse_gyro_format(columns, unit)
        )


@pytest.mark.parametrize("wrap_index", [1, 200, 30_000])
@pytest.mark.parametrize(
    ("header", "min_value", "divisor"), [("micros", 0, 1), ("t", -(2**31), 1), ("t_s", 0, 1e6)]
)
def test_read_gyro_unwraps_32_bit_counter(path, wrap_index, header, min_value, divisor):
    ticks = (2000 * (np.arange(31_000) - wrap_index) + 7) % 2**32 + min_value
    write_file(path, f"{header},gx,gy,gz\n" + "".join(f"{tick / divisor},1,2,3\n" for tick in ticks.tolist()))

    assert set(np.diff(read_gyro(path)[0].time_ns)) == {2_000_000}


def test_read_gyro_does_not_unwrap_restart_or_zero_timestamp(path):
    ticks = [3_000_000_000 + 2000 * index for index in range(50)]
    ticks = [*ticks[:20], 0, *ticks[20:], 2000, 4000]

    gyro, _ = read_gyro(write_file(path, "micros,gx,gy,gz\n" + "".join(f"{tick},1,2,3\n" for tick in ticks)))

    assert (gyro.time_ns // 1000).tolist() == ticks


def test_read_ois_rejects_gyro_table(path):
    with expect_error(InputError, "table.columns_not_found"):
        read_ois(write_file(path, format_table("t,gx,gy,gz", "{s},{rates}")))


@pytest.mark.parametrize(
    "header",
    [
        "Timestamp[nanosec],Frame No.,Frame readout time[nanosec],Exposure time[nanosec]",
        "exposure_start_ns,frame,rolling_shutter_skew_ns,shutter_ns",
    ],
)
def test_read_frame_times_reads_readout_column(path, header):
    frame_times = read_frame_times(write_file(path, format_table(header, "{ns},{i},2000000,800000")))

    assert np.array_equal(frame_times.time_ns, TIMES_NS)
    assert (set(frame_times.readout_ns), set(frame_times.exposure_ns)) == ({2_000_000}, {800_000})


def test_read_frame_times_reports_exposure_without_unit(path):
    with collect_diagnostics() as collector:
        read_frame_times(write_file(path, format_table("t_s,exposure", "{s},800")))

    assert collector.codes == ["table.unit_missing", "table.columns"]


@pytest.mark.parametrize(
    ("text", "expected_values"),
    [
        ('t_s,exposure_us\n0.5,"1,900"\n0.54,"1,910"\n', ["line 2", "'1,900'"]),
        ("t_s;exposure_us\n0,5;1.900\n0,54;1.910\n", ["line 2", "'1.900'"]),
        ("t_ms;exposure_us\n0;1,900\n40;1,910\n", ["line 2", "'1,900'"]),
        (
            "t_ms;exposure_us\n" + "".join(f"{40 * index};900\n" for index in range(500)) + "20000;1.025\n",
            ["line 502"],
        ),
    ],
    ids=["comma", "full stop", "no other decimals", "after the first rows"],
)
def test_read_frame_times_rejects_possible_thousands_separator(path, text, expected_values):
    with expect_error(InputError, "table.thousands_separator", *expected_values):
        read_frame_times(write_file(path, text))


RPICAM_RECORDS = [
    {"ExposureTime": 8000, "ColourGains": [1.5, 2], "SensorTimestamp": 10**12 + 40_000_000 * index}
    for index in range(5)
]
RPICAM_FILES = {
    "json": json.dumps(RPICAM_RECORDS, indent=4),
    "one line": json.dumps(RPICAM_RECORDS),
    "interrupted": json.dumps([*RPICAM_RECORDS, RPICAM_RECORDS[0]], indent=4)[:-15],
    "zero timestamp": json.dumps(RPICAM_RECORDS).replace("1000080000000", "0"),
    "txt": "".join(
        "".join(f"{key}={value}\n" for key, value in record.items()) + "\n" for record in RPICAM_RECORDS
    ),
}


@pytest.mark.parametrize("name", RPICAM_FILES)
def test_read_frame_times_reads_exposure_starts_from_rpicam_metadata(path, name):
    with collect_diagnostics() as collector:
        frame_times = read_frame_times(write_file(path, RPICAM_FILES[name]))

    assert frame_times.time_ns.tolist() == [10**12 + 40_000_000 * index - 8_000_000 for index in range(5)]
    assert set(frame_times.exposure_ns) == {8_000_000}
    assert ("table.truncated" in collector.codes) == (name == "interrupted")


@pytest.mark.parametrize(
    ("old", "new", "expected_code"),
    [("SensorTimestamp", "Other", "table.missing_timestamp"), ("8000,", '"8,000",', "table.invalid_number")],
)
def test_read_frame_times_rejects_invalid_rpicam_metadata(path, old, new, expected_code):
    with expect_error(InputError, expected_code, "line 9"):
        read_frame_times(write_file(path, RPICAM_FILES["json"].replace(old, new)))


@pytest.mark.parametrize(
    ("text", "expected_code", "expected_value"),
    [
        ("t_s;exposure_us\n0,5;1 900\n0,54;1 910\n", "table.invalid_number", "'1 900'"),
        ("t_s,gain\n0.5 s,1.5\n0.54 s,1.6\n0.58 s,1.7\n", "table.invalid_number", "'0.5 s'"),
        ("#t_ms,name\n,1000.png\n1040,1040.png\n1080,1080.png\n", "table.missing_timestamp", "row 1"),
        ('t_ms,gain\n"1,000",1\n"1,600",1\n"2,200",1\n', "table.thousands_separator", "'1,000'"),
    ],
)
def test_read_frame_times_rejects_malformed_cell_in_named_column(path, text, expected_code, expected_value):
    with expect_error(InputError, expected_code, expected_value):
        read_frame_times(write_file(path, text))


def test_read_gyro_reads_decimal_comma_in_gcsv_metadata(path):
    metadata = "GYROFLOW IMU LOG\ntscale,1\nframe_readout_time,15,5\nt,gx,gy,gz"

    assert read_gyro(write_file(path, format_table(metadata, "{s},{rates}")))[1].readout_s == 0.0155
