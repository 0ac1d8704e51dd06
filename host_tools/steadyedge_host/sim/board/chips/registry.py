"""The IMU model for each value of the rig key `chip`."""

from steadyedge_host.sim.board.chips import invensense, st
from steadyedge_host.sim.board.chips.imu import ImuModel

GYRO_MODELS: dict[str, type[ImuModel]] = {
    "mpu6050": invensense.Mpu6050,
    "mpu6500": invensense.Mpu6500,
    "mpu9250": invensense.Mpu9250,
    "icm20608": invensense.Icm20608,
    "icm20689": invensense.Icm20689,
    "icm20948": invensense.Icm20948,
    "icm42605": invensense.Icm42605,
    "icm42688": invensense.Icm42688,
    "iim42652": invensense.Iim42652,
    "lsm6dsox": st.Lsm6dsox,
    "lsm6dso32": st.Lsm6dso32,
    "ism330dhcx": st.Ism330dhcx,
    "lsm9ds1": st.Lsm9ds1,
}
