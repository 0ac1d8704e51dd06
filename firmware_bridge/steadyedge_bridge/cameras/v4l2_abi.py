"""Bindings for `linux/videodev2.h`: the videodev2 package, plus the enumeration ioctls that it omits."""

import warnings
from ctypes import Structure, Union, c_uint32
from typing import Any

with warnings.catch_warnings():
    # From Python 3.14, ctypes warns about each packed structure. Their layouts are correct.
    warnings.simplefilter("ignore", DeprecationWarning)
    import videodev2


class v4l2_frmsizeenum(Structure):
    class _Size(Union):
        _fields_ = (
            ("discrete", videodev2.v4l2_frmsize_discrete),
            ("stepwise", videodev2.v4l2_frmsize_stepwise),
        )

    _anonymous_ = ("size",)
    _fields_ = (
        ("index", c_uint32),
        ("pixel_format", c_uint32),
        ("type", c_uint32),
        ("size", _Size),
        ("reserved", c_uint32 * 2),
    )


class v4l2_frmivalenum(Structure):
    class _Interval(Union):
        _fields_ = (("discrete", videodev2.v4l2_fract), ("stepwise", videodev2.v4l2_fract * 3))

    _anonymous_ = ("interval",)
    _fields_ = (
        ("index", c_uint32),
        ("pixel_format", c_uint32),
        ("width", c_uint32),
        ("height", c_uint32),
        ("type", c_uint32),
        ("interval", _Interval),
        ("reserved", c_uint32 * 2),
    )


VIDIOC_ENUM_FRAMESIZES = videodev2._IOWR("V", 74, v4l2_frmsizeenum)
VIDIOC_ENUM_FRAMEINTERVALS = videodev2._IOWR("V", 75, v4l2_frmivalenum)


def __getattr__(name: str) -> Any:
    return getattr(videodev2, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *dir(videodev2)})
