import numpy as np
import pytest

from steadyedge_host.sim import START_NS, GyroModel, OisModel, generate_motion, simulate


def test_true_calibration_inverts_gyro_model():
    camera_from_gyro = ((0, 1, 0), (0, 0, 1), (-1, 0, 0))
    gyro_model = GyroModel(400, camera_from_gyro, np.radians(1), (0.02, 0, -0.01), 1e-4, 0.003, -1.2, 0.004)
    recording = simulate("wave", 5, gyro=gyro_model)
    calibration, samples, t_s = recording.rig.calibration, recording.gyro, np.linspace(0, 5, 200)

    gyro_time_ns = START_NS + (t_s + calibration.offset_s + calibration.drift * t_s) * 1e9
    raw_rates = np.column_stack(
        [np.interp(gyro_time_ns, samples.time_ns, axis_rates) for axis_rates in samples.rate_rad_s.T]
    )
    gyro_rates_rad_s = calibration.gyro_scale * raw_rates - calibration.gyro_bias_rad_s
    camera_rates_rad_s = gyro_rates_rad_s @ np.transpose(calibration.camera_from_gyro)

    assert 0.0005 < np.std(camera_rates_rad_s - recording.motion.rate_rad_s(t_s)) < 0.002


def test_gyro_model_saturates_at_range():
    samples = GyroModel(range_rad_s=0.3).generate_samples(generate_motion("wave", 3))

    assert np.abs(samples.rate_rad_s).max() == 0.3


def test_ois_model_saturates_at_limit_and_reports_in_sensor_units():
    recording = simulate("wave", 4, ois=OisModel(limit=0.01, gain=((0, 2e-4), (-1e-4, 0))))

    shift_px = recording.camera.compute_ois_shift_px((recording.ois.time_ns - START_NS) / 1e9)

    assert np.abs(shift_px).max() == pytest.approx(3.2)
    reported_px = recording.ois.position @ np.transpose(recording.rig.calibration.ois_gain) * 320
    np.testing.assert_allclose(reported_px, shift_px, atol=0.02)
