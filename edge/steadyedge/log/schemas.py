"""The topics of a log, and their ROS 2 message definitions."""

from enum import IntEnum

_FIELDS_BY_TYPE = {
    "builtin_interfaces/Time": "int32 sec; uint32 nanosec",
    "std_msgs/Header": "builtin_interfaces/Time stamp; string frame_id",
    "std_msgs/String": "string data",
    "geometry_msgs/Vector3": "float64 x; float64 y; float64 z",
    "geometry_msgs/Point": "float64 x; float64 y; float64 z",
    "geometry_msgs/Quaternion": "float64 x 0; float64 y 0; float64 z 0; float64 w 1",
    "geometry_msgs/PointStamped": "std_msgs/Header header; geometry_msgs/Point point",
    "geometry_msgs/Pose": "geometry_msgs/Point position; geometry_msgs/Quaternion orientation",
    "geometry_msgs/PoseStamped": "std_msgs/Header header; geometry_msgs/Pose pose",
    "sensor_msgs/Imu": (
        "std_msgs/Header header; geometry_msgs/Quaternion orientation; float64[9] orientation_covariance; "
        "geometry_msgs/Vector3 angular_velocity; float64[9] angular_velocity_covariance; "
        "geometry_msgs/Vector3 linear_acceleration; float64[9] linear_acceleration_covariance"
    ),
    "sensor_msgs/TimeReference": "std_msgs/Header header; builtin_interfaces/Time time_ref; string source",
    "diagnostic_msgs/KeyValue": "string key; string value",
    "diagnostic_msgs/DiagnosticStatus": (
        "byte OK=0; byte WARN=1; byte ERROR=2; byte STALE=3; byte level; string name; string message; "
        "string hardware_id; diagnostic_msgs/KeyValue[] values"
    ),
    "diagnostic_msgs/DiagnosticArray": "std_msgs/Header header; diagnostic_msgs/DiagnosticStatus[] status",
    "foxglove_msgs/CompressedVideo": (
        "builtin_interfaces/Time timestamp; string frame_id; uint8[] data; string format"
    ),
    "foxglove_msgs/CameraCalibration": (
        "builtin_interfaces/Time timestamp; string frame_id; uint32 width; uint32 height; "
        "string distortion_model; float64[] d; float64[9] k; float64[9] r; float64[12] p"
    ),
    "steadyedge_msgs/Timing": "std_msgs/Header header; int64 exposure_ns; int64 readout_ns; bool has_readout",
    "steadyedge_msgs/FrameInfo": (
        "steadyedge_msgs/Timing timing; uint32 width; uint32 height; float64 gain; bool has_picture"
    ),
    "steadyedge_msgs/Flow": (
        "steadyedge_msgs/Timing timing; float32[] previous_px; float32[] current_px; float32[] weight; "
        "int32[] parent; bool is_synthesized"
    ),
    "steadyedge_msgs/Shot": (
        "std_msgs/Header header; geometry_msgs/Quaternion world_from_real; "
        "geometry_msgs/Quaternion world_from_virtual; float64 margin_used; string source; uint32 mesh_crc; "
        "float32[] nodes_px"
    ),
    "steadyedge_msgs/Still": (
        "steadyedge_msgs/Timing timing; uint32 width; uint32 height; float64 gain; string matrix; "
        "bool full_range; string info; uint8[] y; uint8[] u; uint8[] v"
    ),
}
NOTE_TYPE = "diagnostic_msgs/msg/DiagnosticArray"


class Channel(IntEnum):
    """MCAP channel IDs. They are fixed by the format, so a segment is readable without its first chunk."""

    HEADER = 1
    STATE = 2
    RIG = 3
    IMU = 4
    OIS = 5
    FRAME = 6
    VIDEO = 7
    LENS = 8
    FLOW = 9
    SHOT = 10
    REAL = 11
    VIRTUAL = 12
    STILL = 13
    CLOCK = 14
    HEALTH = 15
    EVENTS = 16
    MARKERS = 17


TOPICS = {
    Channel.HEADER: ("/steadyedge/header", "std_msgs/msg/String"),
    Channel.STATE: ("/steadyedge/state", "std_msgs/msg/String"),
    Channel.RIG: ("/steadyedge/rig", "std_msgs/msg/String"),
    Channel.IMU: ("/imu", "sensor_msgs/msg/Imu"),
    Channel.OIS: ("/ois", "geometry_msgs/msg/PointStamped"),
    Channel.FRAME: ("/camera/frame", "steadyedge_msgs/msg/FrameInfo"),
    Channel.VIDEO: ("/camera/video", "foxglove_msgs/msg/CompressedVideo"),
    Channel.LENS: ("/camera/calibration", "foxglove_msgs/msg/CameraCalibration"),
    Channel.FLOW: ("/steadyedge/flow", "steadyedge_msgs/msg/Flow"),
    Channel.SHOT: ("/steadyedge/shot", "steadyedge_msgs/msg/Shot"),
    Channel.REAL: ("/pose/real", "geometry_msgs/msg/PoseStamped"),
    Channel.VIRTUAL: ("/pose/virtual", "geometry_msgs/msg/PoseStamped"),
    Channel.STILL: ("/camera/still", "steadyedge_msgs/msg/Still"),
    Channel.CLOCK: ("/time_reference", "sensor_msgs/msg/TimeReference"),
    Channel.HEALTH: ("/health", NOTE_TYPE),
    Channel.EVENTS: ("/events", NOTE_TYPE),
    Channel.MARKERS: ("/markers", NOTE_TYPE),
}


def build_message_definition(type_name: str) -> str:
    """Return the `ros2msg` schema of a type: its fields, followed by those of every type that it uses."""
    type_names = [type_name.replace("/msg/", "/")]
    for name in type_names:
        field_types = (field.split()[0].removesuffix("[]") for field in _FIELDS_BY_TYPE[name].split("; "))
        type_names += [
            field_type
            for field_type in dict.fromkeys(field_types)
            if field_type in _FIELDS_BY_TYPE and field_type not in type_names
        ]
    dependencies = (f"{'=' * 80}\nMSG: {name}\n{_FIELDS_BY_TYPE[name]}" for name in type_names[1:])
    return "\n".join([_FIELDS_BY_TYPE[type_names[0]], *dependencies]).replace("; ", "\n") + "\n"
