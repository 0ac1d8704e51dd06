"""Tests the V4L2 bindings against the kernel's header, because the camera models use the same bindings."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import pytest

from steadyedge_bridge.cameras import v4l2_abi

REQUESTS = (
    "QUERYCAP ENUM_FMT ENUM_FRAMESIZES ENUM_FRAMEINTERVALS S_FMT S_PARM QUERYCTRL G_CTRL S_CTRL G_EXT_CTRLS "
    "REQBUFS QUERYBUF QBUF DQBUF STREAMON"
)
FIELDS = {
    "v4l2_capability": "driver card device_caps",
    "v4l2_fmtdesc": "index type pixelformat",
    "v4l2_frmsizeenum": "pixel_format type discrete stepwise",
    "v4l2_frmivalenum": "pixel_format width height type discrete",
    "v4l2_format": "fmt",
    "v4l2_pix_format": "width height pixelformat bytesperline colorspace ycbcr_enc quantization",
    "v4l2_streamparm": "parm",
    "v4l2_captureparm": "timeperframe",
    "v4l2_queryctrl": "minimum maximum step default_value flags",
    "v4l2_control": "value",
    "v4l2_ext_control": "value64",
    "v4l2_ext_controls": "count controls",
    "v4l2_requestbuffers": "count type memory",
    "v4l2_buffer": "index type bytesused flags timestamp sequence memory m length",
}


@pytest.mark.slow
def test_request_numbers_and_structure_layouts_match_kernel_header():
    if not (shutil.which("cc") and Path("/usr/include/linux/videodev2.h").exists()):
        pytest.skip("needs a C compiler and linux-libc-dev")
    binding_values = {
        f"VIDIOC_{name}": getattr(v4l2_abi, f"VIDIOC_{name}") % 2**32 for name in REQUESTS.split()
    }
    for name, field_names in FIELDS.items():
        structure = getattr(v4l2_abi, name)
        binding_values[f"sizeof(struct {name})"] = ctypes.sizeof(structure)
        for field_name in field_names.split():
            binding_values[f"offsetof(struct {name}, {field_name})"] = getattr(structure, field_name).offset
    source = "#include <stddef.h>\n#include <linux/videodev2.h>\n" + "".join(
        f'_Static_assert({expression} == {value}, "{expression}");\n'
        for expression, value in binding_values.items()
    )

    compilation = subprocess.run(
        ["cc", "-fsyntax-only", "-xc", "-"], input=source, capture_output=True, text=True, check=False
    )

    assert compilation.returncode == 0, compilation.stderr
