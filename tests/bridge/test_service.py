import sys
import threading
import time

import cv2
import numpy as np
import pytest

from steadyedge.rig.schema import Calibration, Rig
from steadyedge.stabilizer import Stabilizer
from steadyedge_bridge.clock import MonotonicClock
from steadyedge_bridge.errors import DeviceError
from steadyedge_bridge.records import Frame
from steadyedge_bridge.sensor import NS_PER_MS
from tests.support.assertions import collect_diagnostics, expect_error, wait_until
from tests.support.sensor_testbed import (
    SensorTestbed,
    compute_timestamp_errors_us,
    compute_true_rate_rad_s,
)


def test_wait_for_polls_until_both_sensors_reach_timestamp():
    testbed = SensorTestbed("mpu6050", "ads1115").open_sensors()
    target_ns = testbed.clock.now_ns() + 100 * NS_PER_MS
    assert not testbed.sensors.wait_for(target_ns, target_ns - 50 * NS_PER_MS)
    assert testbed.sensors.wait_for(target_ns, target_ns + 500 * NS_PER_MS)
    assert testbed.clock.now_ns() < target_ns + 20 * NS_PER_MS
    assert all(samples.time_ns[-1] >= target_ns for samples in testbed.sensors.take())
    assert testbed.sensors.take() == (None, None)


def test_wait_for_ignores_disconnected_sensor_without_affecting_other():
    testbed = SensorTestbed("lsm9ds1", "short_buffer").open_sensors()
    testbed.read_samples(0.2)
    testbed.hall_model.vanish()
    target_ns = testbed.clock.now_ns() + 500 * NS_PER_MS
    assert testbed.sensors.wait_for(target_ns, target_ns + 20 * NS_PER_MS)
    testbed.hall_model.reconnect()
    testbed.read_samples(0.5)
    health = testbed.sensors.health()
    assert (health["gyro"].samples_lost, health["hall"].connected) == (0, True)
    assert len(testbed.sensors.take_notices()) == 2
    assert testbed.sensors.take_notices() == []


def test_unconsumed_samples_are_evicted_and_counted_as_lost():
    testbed = SensorTestbed("mpu6050", settings={"rate_hz": 100}).open_sensors()
    gyro, _ = testbed.read_samples(33)
    health = testbed.sensors.health()["gyro"]
    assert health.samples == len(gyro.time_ns) == pytest.approx(3000, abs=3)
    assert health.samples_lost == pytest.approx(300, abs=5)


def test_service_publishes_startup_and_runtime_diagnostics():
    testbed = SensorTestbed("mpu6050", "ads1115", speed_hz=100_000)
    with collect_diagnostics() as collector:
        testbed.open_sensors()
        assert collector.codes == ["gyro.rate_limited", "hall.rate_limited"]
        testbed.read_samples(0.1)
        testbed.gyro_model.vanish()
        testbed.read_samples(1)

    assert set(collector.diagnostics) == set(testbed.sensors.diagnostics)
    assert collector.codes[2:] == ["sensor.disconnected"]


def test_failed_open_sensors_publishes_no_diagnostics():
    # The Hall sensor opens before the gyro, with a "hall.rate_limited" diagnostic.
    testbed = SensorTestbed("mpu6050", "ads1115", speed_hz=100_000)
    testbed.gyro_model.vanish()

    with collect_diagnostics() as collector, expect_error(DeviceError, "gyro.not_found"):
        testbed.open_sensors()

    assert collector.diagnostics == []


@pytest.mark.slow
def test_polling_thread_publishes_to_observers_of_starting_context():
    testbed = SensorTestbed("ism330dhcx", clock=MonotonicClock()).open_sensors()
    with testbed.sensors as sensors:
        with collect_diagnostics() as collector:
            sensors.start()
        wait_until(lambda: sensors.take()[0], "the first gyro samples")
        testbed.gyro_model.vanish()

        wait_until(lambda: "sensor.disconnected" in collector.codes, "the diagnostic from the thread", 20)


@pytest.mark.slow
def test_polling_thread_delivers_samples_and_restores_interpreter_state():
    clock, original_switch_interval_s = MonotonicClock(), sys.getswitchinterval()
    with SensorTestbed("ism330dhcx", "ads1115", clock=clock).open_sensors().sensors as sensors:
        sensors.start()
        target_ns = clock.now_ns() + 200 * NS_PER_MS
        assert sensors.wait_for(target_ns, target_ns + 20_000 * NS_PER_MS)
        gyro, ois = sensors.take()
    assert min(gyro.time_ns[-1], ois.time_ns[-1]) >= target_ns
    assert (np.diff(gyro.time_ns) > 0).all()
    assert sys.getswitchinterval() == original_switch_interval_s
    assert "sensors" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.soak
@pytest.mark.parametrize("chip_name", ["mpu6050", "icm42688", "lsm6dsox"])
def test_polling_uses_under_three_percent_of_one_core(chip_name):
    testbed = SensorTestbed(chip_name, clock=MonotonicClock()).open_sensors()
    model_cpu_s = 0.0
    transfer_start_s = None
    original_transfer, original_sleep = testbed.bus.i2c_rdwr, testbed.clock.sleep_ns

    def start_model_timer(*messages):
        nonlocal transfer_start_s
        transfer_start_s = time.thread_time()
        original_transfer(*messages)

    def stop_model_timer(duration_ns):
        """Stop the timer before the transfer's sleep, which is driver time: a real transfer also blocks."""
        nonlocal model_cpu_s, transfer_start_s
        if transfer_start_s is not None:
            model_cpu_s += time.thread_time() - transfer_start_s
            transfer_start_s = None
        original_sleep(duration_ns)

    testbed.bus.i2c_rdwr, testbed.clock.sleep_ns = start_model_timer, stop_model_timer
    start_s = time.thread_time()
    testbed.read_samples(10)
    cpu_fraction = (time.thread_time() - start_s - model_cpu_s) / 10
    print(f"\n{chip_name}: driver {cpu_fraction:.2%} of a core, model {model_cpu_s / 10:.2%}")
    assert cpu_fraction < 0.03


@pytest.mark.soak
def test_lsm9ds1_loses_no_samples_beside_cpu_bound_thread():
    clock = MonotonicClock()
    testbed = SensorTestbed("lsm9ds1", clock=clock, oscillator_error=0.04).open_sensors()
    with testbed.sensors as sensors:
        sensors.start()
        timing_errors_us = []
        for _ in range(6):
            stop_ns = clock.now_ns() + 10_000 * NS_PER_MS
            while clock.now_ns() < stop_ns:
                sum(range(1000))
            gyro, _ = sensors.take()
            timing_errors_us.append(round(compute_timestamp_errors_us(gyro.time_ns, gyro.rate_rad_s).std()))
        health = sensors.health()["gyro"]
    print(f"\n{health}, priority {sensors.has_realtime_priority}, RMS µs in each 10 s {timing_errors_us}")
    assert health.samples_lost == 0


@pytest.mark.soak
def test_lsm9ds1_loses_no_samples_beside_stabilizer_at_1080p30():
    clock, period_ns = MonotonicClock(), 33_333_333
    scene = cv2.resize(np.random.default_rng(0).integers(0, 256, (110, 194), np.uint8), (1940, 1100))
    chroma = np.full((540, 960), 128, np.uint8)
    calibration = Calibration(
        camera_from_gyro=np.eye(3).tolist(), gyro_scale=0.01, offset_s=0, readout_s=0.02
    )
    stabilizer = Stabilizer(Rig(calibration=calibration))

    def push_frame(index, time_ns):
        shift = index % 7
        stabilizer.push_frame(Frame(scene[shift : shift + 1080, :1920].copy(), chroma, chroma, time_ns))

    # Load all compiled kernels first, because loading holds the GIL.
    warm_up_ns = clock.now_ns() - 1200 * NS_PER_MS + np.arange(1200) * NS_PER_MS
    stabilizer.push_gyro(warm_up_ns, compute_true_rate_rad_s(warm_up_ns))
    for index in range(1, 31):
        push_frame(index, int(warm_up_ns[0]) + index * period_ns)
    with SensorTestbed("lsm9ds1", clock=clock, oscillator_error=0.04).open_sensors().sensors as sensors:
        sensors.start()
        start_ns, frame_count = clock.now_ns(), 0
        while (index := (clock.now_ns() - start_ns) // period_ns + 1) < 1800:
            sensors.run_until(start_ns + index * period_ns)
            if gyro := sensors.take()[0]:
                stabilizer.push_gyro(gyro.time_ns, gyro.rate_rad_s)
            push_frame(index, start_ns + (index - 2) * period_ns)
            frame_count += 1
        health = sensors.health()["gyro"]
    print(f"\n{health}, priority {sensors.has_realtime_priority}, {frame_count} frames")
    assert health.samples > 59_000
    assert health.samples_lost == 0
