import pytest

from steadyedge.live.system_metrics import OvercurrentMonitor, read_temperature_c, read_throttle_reasons


@pytest.mark.parametrize(
    ("sysfs_files", "expected"),
    [
        ({}, (None, [])),
        (
            {
                "thermal/thermal_zone0/temp": 82_100,
                "hwmon/hwmon1/name": "rpi_volt",
                "hwmon/hwmon1/in0_lcrit_alarm": 1,
            },
            (82.1, ["under-powered", "too hot, and slowed down"]),
        ),
        (
            {
                "thermal/thermal_zone0/temp": 85_000,
                "thermal/thermal_zone1/temp": -256_000,
                "thermal/cooling_device0/type": "pwm-fan",
                "thermal/cooling_device0/cur_state": 2,
            },
            (85.0, []),
        ),
        (
            {"thermal/cooling_device1/type": "cpufreq-cpu0", "thermal/cooling_device1/cur_state": 3},
            (None, ["too hot, and slowed down"]),
        ),
    ],
)
def test_temperature_and_throttle_reasons_are_read_from_sysfs(tmp_path, sysfs_files, expected):
    for name, content in sysfs_files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")

    assert (read_temperature_c(tmp_path), read_throttle_reasons(tmp_path)) == expected


@pytest.mark.parametrize(("enable_flag", "expected_reasons"), [(1, ["over its current limit"]), (0, [])])
def test_overcurrent_is_reported_for_ten_seconds_after_counter_rises(tmp_path, enable_flag, expected_reasons):
    directory = tmp_path / "hwmon" / "hwmon3"
    directory.mkdir(parents=True)
    for name, content in {"name": "soctherm_oc", "oc3_throt_en": enable_flag, "oc3_event_cnt": 379}.items():
        (directory / name).write_text(f"{content}\n")
    time_s = 0
    monitor = OvercurrentMonitor(tmp_path, lambda: time_s)
    assert monitor.poll_throttle_reasons() == []  # The initial 379 events preceded the run.

    (directory / "oc3_event_cnt").write_text("380\n")
    assert monitor.poll_throttle_reasons() == expected_reasons
    time_s = 9
    assert monitor.poll_throttle_reasons() == expected_reasons
    time_s = 11
    assert monitor.poll_throttle_reasons() == []
