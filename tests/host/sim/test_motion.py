import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from steadyedge_bridge.errors import ConfigError, InputError
from steadyedge_bridge.records import GyroSamples
from steadyedge_host.sim import MOTION_KINDS, START_NS, GyroModel, Motion, generate_motion
from tests.support.assertions import expect_error

MOVING_KINDS = [kind for kind in MOTION_KINDS if kind != "still"]
SAMPLE_TIMES_S = np.arange(0, 30, 0.005)


def compute_band_rms(rates, rate_hz, edges_hz=(1, 2, 4, 8, 16, 32)):
    """Return the RMS of `rates` over all axes in each frequency band between consecutive `edges_hz`."""
    window = np.hanning(len(rates))[:, None]
    power = 2 * (np.abs(np.fft.rfft(rates * window, axis=0)) ** 2).sum(1) / len(rates) / (window**2).sum()
    return np.sqrt(np.histogram(np.fft.rfftfreq(len(rates), 1 / rate_hz), edges_hz, weights=power)[0])


def generate_rates_rad_s(kind, seed, intensity=1.0):
    return generate_motion(kind, 30, seed, intensity).rate_rad_s(SAMPLE_TIMES_S)


@pytest.mark.parametrize("kind", MOVING_KINDS)
def test_rate_and_specific_force_match_finite_differences_of_pose(kind):
    motion, t_s, step_s = generate_motion(kind, 5, seed=1), np.linspace(0.1, 4.9, 97) + 4e-4, 1e-5

    rotation = motion.world_from_camera(t_s - step_s).inv() * motion.world_from_camera(t_s + step_s)
    second_difference_m = (
        motion.position_m(t_s - step_s) - 2 * motion.position_m(t_s) + motion.position_m(t_s + step_s)
    )
    force_m_s2 = motion.world_from_camera(t_s).apply(motion.accel_m_s2(t_s))

    np.testing.assert_allclose(motion.rate_rad_s(t_s), rotation.as_rotvec() / (2 * step_s), atol=1e-4)
    np.testing.assert_allclose(force_m_s2, second_difference_m / step_s**2 - [0, 9.80665, 0], atol=0.02)


def test_from_angles_applies_yaw_then_pitch_then_roll():
    motion = Motion.from_angles(0, 1, np.tile([0.3, -0.7, 0.2], (4, 1)), np.zeros((4, 3)))

    expected = Rotation.from_euler("YXZ", [-0.7, 0.3, 0.2])

    assert (motion.world_from_camera(1.5) * expected.inv()).magnitude() < 1e-12
    assert motion.seconds == 3


def test_still_motion_has_zero_rate_and_only_gravity():
    motion = generate_motion("still", 2)

    np.testing.assert_allclose(motion.rate_rad_s(SAMPLE_TIMES_S), 0, atol=1e-12)
    np.testing.assert_allclose(motion.accel_m_s2(1.0), [0, -9.80665, 0], atol=1e-9)


@pytest.mark.parametrize("kind", MOVING_KINDS)
def test_generate_motion_is_determined_by_seed(kind):
    rates, same_seed_rates, other_seed_rates = (generate_rates_rad_s(kind, seed) for seed in (1, 1, 2))

    assert np.array_equal(rates, same_seed_rates)
    assert abs(np.corrcoef(np.diff(rates[:, 0]), np.diff(other_seed_rates[:, 0]))[0, 1]) < 0.5


@pytest.mark.parametrize("kind", MOVING_KINDS)
def test_generate_motion_long_duration_stays_upright_within_street(kind):
    motion, t_s = generate_motion(kind, 300, seed=3), np.arange(0, 300, 0.1)

    x_m, y_m, _ = motion.position_m(t_s).T

    assert np.abs(x_m).max() < 3
    assert y_m.max() < -0.1
    assert motion.world_from_camera(t_s).apply([0, 1, 0])[:, 1].min() > 0.5


def test_intensity_scales_shake_but_not_pans():
    pan_rates, default_rates, doubled_rates = (
        generate_rates_rad_s("pan", 4, intensity) for intensity in (0, 1, 2)
    )

    expected_rms = 2 * compute_band_rms(default_rates, 200)[3]
    assert compute_band_rms(doubled_rates, 200)[3] == pytest.approx(expected_rms, rel=0.02)
    yaw_rad_s = pan_rates[:, 1]
    assert yaw_rad_s.min() < -0.07 and yaw_rad_s.max() > 0.07
    assert np.mean(np.abs(yaw_rad_s) < 1e-6) > 0.03


@pytest.mark.parametrize(("kind", "min_hz", "max_hz"), [("walk", 1.4, 2.2), ("run", 2.3, 3.3)])
def test_gait_height_oscillates_at_step_rate(kind, min_hz, max_hz):
    height_m = generate_motion(kind, 30, seed=5).position_m(SAMPLE_TIMES_S)[:, 1]

    peak_bin = np.abs(np.fft.rfft(height_m - height_m.mean())).argmax()

    assert min_hz < peak_bin / 30 < max_hz


@pytest.mark.parametrize(
    ("kind", "log_name"),
    [("propeller", "drone4"), ("propeller", "drone6"), ("vehicle", "highway"), ("walk", "hand_imu")],
)
def test_real_log_spectrum_is_within_range_of_generated_spectra(shared_data, kind, log_name):
    table = np.loadtxt(shared_data / "motion" / "train" / f"{log_name}.csv", delimiter=",", skiprows=1)
    measured_rms = compute_band_rms(table[:, 1:4], 1 / np.median(np.diff(table[:, 0])))

    generated_rms = [compute_band_rms(generate_rates_rad_s(kind, seed), 200) for seed in range(12)]

    assert np.all(measured_rms > np.min(generated_rms, axis=0) / 1.5)
    assert np.all(measured_rms < np.max(generated_rms, axis=0) * 1.5)


def test_from_gyro_reconstructs_sampled_motion():
    motion, camera_from_gyro = generate_motion("wave", 4), ((0, -1, 0), (0, 0, 1), (-1, 0, 0))
    gyro_model = GyroModel(camera_from_gyro=camera_from_gyro, bias_rad_s=(0, 0, 0), noise_rad_s_rthz=0)
    samples = gyro_model.generate_samples(motion)
    samples.rate_rad_s[100] = np.nan
    start_s, t_s = (samples.time_ns[0] - START_NS) / 1e9, np.linspace(0.1, 4, 40)

    reconstructed_motion = Motion.from_gyro(samples, camera_from_gyro)

    expected = motion.world_from_camera(start_s).inv() * motion.world_from_camera(start_s + t_s)
    assert (reconstructed_motion.world_from_camera(t_s).inv() * expected).magnitude().max() < 2e-4


def test_from_gyro_rejects_log_with_one_distinct_timestamp():
    with expect_error(InputError, "motion.too_few_samples"):
        Motion.from_gyro(GyroSamples(np.array([5, 5]), np.zeros((2, 3))))


def test_generate_motion_rejects_unknown_kind():
    with expect_error(ConfigError, "motion.unknown_kind", "swim", "walk"):
        generate_motion("swim", 1)


def test_generate_motion_rejects_zero_duration():
    with expect_error(ConfigError, "motion.invalid_duration"):
        generate_motion("walk", 0)
