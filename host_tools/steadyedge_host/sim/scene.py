"""Scenes to render: a periodic street, or a photograph."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from os import PathLike
from pathlib import Path

import cv2
import numpy as np

from steadyedge.rig.schema import Vector
from steadyedge_bridge.errors import ConfigError, InputError
from steadyedge_bridge.records import Float64Array, Plane
from steadyedge_host.sim.raycast import LAYER_DTYPE, STREET_PERIOD_M, TEXTURE_DTYPE, Array, find_ray_hits
from steadyedge_host.sim.textures import (
    GROUND_SIZE_M,
    SKY_SIZE,
    WALL_DEPTH_BELOW_GROUND_M,
    WALL_SIZE_M,
    create_billboard_textures,
    create_ground_texture,
    create_sky_texture,
    create_wall_texture,
)

_BACKDROP_TEXTURE, _GROUND_TEXTURE, _WALL_TEXTURE, _FIRST_BILLBOARD_TEXTURE = range(4)
_X, _Y, _Z = range(3)
_MAX_TEXTURE_SIDE_PX = 4096
_MAX_LOW_DETAIL_WIDTH_PX = 640
_PHOTO_WIDTH = 4 / 3
"""Photograph width in focal lengths: slightly wider than the default lens's field of view, and such that
three mirrored pairs cover 360°."""

_get_billboard_textures = cache(create_billboard_textures)


@dataclass(frozen=True)
class Subject:
    """A billboard of a person, perpendicular to the street, that moves at constant velocity."""

    position_m: Vector
    """Position of the feet at time 0."""
    velocity_m_s: Vector = (0.0, 0.0, 0.0)
    height_m: float = 1.8


@dataclass(frozen=True, eq=False)
class Scene:
    """Textured rectangles in front of a backdrop at infinity. `raycast` defines the array formats."""

    atlas: Array
    textures: Array
    layers: Array
    backdrop: Float64Array
    """Backdrop texture mapping: u per focal length, v per focal length, and the v of the horizon."""

    def sort_for_viewpoint(
        self, camera_position_m: Float64Array, t_s: float
    ) -> tuple[Array, Array, Array, Float64Array]:
        """Return the `scene` argument of the `raycast` kernels, with billboards sorted from near to far."""
        relative_z_m = (
            self.layers["corner_m"][:, _Z] + self.layers["velocity_m_s"][:, _Z] * t_s - camera_position_m[_Z]
        )
        distances_m = np.abs((relative_z_m + STREET_PERIOD_M / 2) % STREET_PERIOD_M - STREET_PERIOD_M / 2)
        order = np.argsort(np.where(self.layers["is_billboard"], distances_m, np.inf), kind="stable")
        return self.atlas, self.textures, self.layers[order], self.backdrop

    def intersect_rays(
        self, t_s: Float64Array, origins_m: Float64Array, rays: Float64Array
    ) -> tuple[Float64Array, Float64Array]:
        """Return each ray's hit distance, in multiples of its length, and the velocity of the layer hit."""
        scene_arrays = (self.atlas, self.textures, self.layers, self.backdrop)
        distances, layer_indices = find_ray_hits(
            scene_arrays, *(np.ascontiguousarray(values) for values in (t_s, origins_m, rays))
        )
        return distances, np.vstack([self.layers["velocity_m_s"], np.zeros(3)])[layer_indices]


def _pack_atlas(images: Sequence[Plane], mirrored_count: int = 0) -> tuple[Array, Array]:
    """Return a ripmap atlas and its index. The first `mirrored_count` images wrap by reflection."""
    offsets = np.cumsum([0, *(4 * image.shape[0] * image.shape[1] for image in images)])
    atlas, textures = np.zeros(offsets[-1], np.uint32), np.zeros(len(images), TEXTURE_DTYPE)
    for index, image in enumerate(images):
        height, width = image.shape[:2]
        textures[index] = (
            offsets[index],
            width.bit_length() - 1,
            height.bit_length() - 1,
            index < mirrored_count,
        )
        ripmap = atlas[offsets[index] : offsets[index + 1]].view(np.uint8).reshape(2 * height, 2 * width, 4)
        ripmap[:height, :width] = image
        for level_size in width >> np.arange(1, width.bit_length()):
            wider_level = ripmap[:height, -4 * level_size : -2 * level_size]
            ripmap[:height, -2 * level_size : -level_size] = cv2.resize(
                wider_level, (int(level_size), height)
            )
        for level_size in height >> np.arange(1, height.bit_length()):
            taller_level = ripmap[-4 * level_size : -2 * level_size]
            ripmap[-2 * level_size : -level_size] = cv2.addWeighted(
                taller_level[::2], 0.5, taller_level[1::2], 0.5, 0
            )
    return atlas, textures


def _create_ground_and_walls(
    width_m: float, ground_length_m: float, wall_size_m: tuple[float, float]
) -> list[tuple[object, ...]]:
    """Return the `LAYER_DTYPE` records of the ground and the two walls."""
    length_m, height_m = wall_size_m
    zero_velocity = (0, 0, 0)
    return [
        (
            _GROUND_TEXTURE,
            _Y,
            _Z,
            _X,
            False,
            (-width_m / 2, 0, 0),
            zero_velocity,
            ground_length_m,
            width_m,
            0,
        ),
        (
            _WALL_TEXTURE,
            _X,
            _Z,
            _Y,
            False,
            (-width_m / 2, WALL_DEPTH_BELOW_GROUND_M - height_m, 0),
            zero_velocity,
            length_m,
            height_m,
            0,
        ),
        (
            _WALL_TEXTURE,
            _X,
            _Z,
            _Y,
            False,
            (width_m / 2, WALL_DEPTH_BELOW_GROUND_M - height_m, 21),
            zero_velocity,
            -length_m,
            height_m,
            0,
        ),
    ]


def _create_billboard_layer(name: str, subject: Subject, street_width_m: float) -> tuple[object, ...]:
    (width_m, height_m), _ = _get_billboard_textures(1)[name]
    width_m *= subject.height_m / height_m
    corner_m = np.subtract(subject.position_m, (width_m / 2, subject.height_m, 0))
    geometry = (corner_m, subject.velocity_m_s, width_m, subject.height_m, street_width_m / 2)
    return (
        _FIRST_BILLBOARD_TEXTURE + list(_get_billboard_textures(1)).index(name),
        _Z,
        _X,
        _Y,
        True,
        *geometry,
    )


def _create_subject_layers(
    subjects: int | Sequence[Subject], seed: int, street_width_m: float
) -> list[tuple[object, ...]]:
    if isinstance(subjects, int):
        rng, subject_count, subjects = np.random.default_rng([seed, 3]), subjects, []
        for index in range(subject_count):
            # Subject 0 is near and visible. Even indices cross the street, and odd ones move along it.
            x_sign, speed_m_s = (-1) ** (index // 2), rng.uniform(0.7, 1.4)
            z_m = 9 + rng.uniform(0, 2) + index * min(7, STREET_PERIOD_M / subject_count)
            velocity = (0, 0, rng.choice([-1, 1]) * speed_m_s) if index % 2 else (-x_sign * speed_m_s, 0, 0)
            position = (x_sign * rng.uniform(0.15, 0.3) * street_width_m, 0, z_m)
            subjects.append(Subject(position, velocity, rng.uniform(1.65, 1.9)))
    texture_names = [name for name in _get_billboard_textures(1) if name.startswith("person")]
    return [
        _create_billboard_layer(texture_names[index % len(texture_names)], subject, street_width_m)
        for index, subject in enumerate(subjects)
    ]


@lru_cache(maxsize=2)
def _build_street_atlas(detail: int) -> tuple[Array, Array]:
    billboard_images = [image for _, image in _get_billboard_textures(detail).values()]
    return _pack_atlas(
        [
            create_sky_texture(detail),
            create_ground_texture(detail),
            create_wall_texture(detail),
            *billboard_images,
        ]
    )


def select_texture_detail(width_px: int) -> int:
    """Return the `detail` of `street_scene` for video that is `width_px` wide."""
    return 1 if width_px <= _MAX_LOW_DETAIL_WIDTH_PX else 2


def street_scene(
    seed: int = 0, subjects: int | Sequence[Subject] = 4, width_m: float = 16.0, detail: int = 1
) -> Scene:
    """Return a street scene. `seed` selects the start position and the subjects.

    Use `detail=2` for video of 720p or larger.
    """
    if detail not in (1, 2, 4):
        raise ConfigError(f"detail={detail} is not supported. Use 1, 2 or 4.", code="scene.invalid_detail")
    kerb_x_m = width_m * 0.36
    static_billboards = [
        _create_billboard_layer(
            name, Subject((kerb_x_m * x_sign, 0, z_m + 6 * x_sign), height_m=height_m), width_m
        )
        for x_sign in (-1, 1)
        for name, first_z_m, height_m in (("tree", 26, 5.6), ("lamp", 11, 4.0))
        for z_m in first_z_m + np.arange(0, STREET_PERIOD_M, 32)
    ]
    static_layers = np.array(
        [*_create_ground_and_walls(width_m, GROUND_SIZE_M[0], WALL_SIZE_M), *static_billboards], LAYER_DTYPE
    )
    static_layers["corner_m"][:, _Z] -= seed * 37.3 % STREET_PERIOD_M
    layers = np.concatenate(
        [static_layers, np.array(_create_subject_layers(subjects, seed, width_m), LAYER_DTYPE)]
    )
    return Scene(*_build_street_atlas(detail), layers, np.array([1 / SKY_SIZE[0], 1 / SKY_SIZE[1], 1.0]))


def photo_scene(
    photo: Plane | str | PathLike[str],
    near: bool = False,
    subjects: int | Sequence[Subject] = 0,
    seed: int = 0,
) -> Scene:
    """Return a scene with `photo`, an image file or 8-bit BGR array, as its backdrop at infinity.

    The image is 67° wide, and is mirrored outside that range. With `near`, the image also textures the ground
    and two low walls, which adds parallax.
    """
    image = photo if isinstance(photo, np.ndarray) else _read_image(Path(photo))
    aspect_ratio = image.shape[0] / image.shape[1]
    width, height = (
        min(1 << (side_px - 1).bit_length(), _MAX_TEXTURE_SIDE_PX) for side_px in image.shape[1::-1]
    )
    is_downscaled = width < image.shape[1] or height < image.shape[0]
    image = cv2.resize(
        image, (width, height), interpolation=cv2.INTER_AREA if is_downscaled else cv2.INTER_CUBIC
    )
    bgra_image = cv2.cvtColor(image, cv2.COLOR_GRAY2BGRA if image.ndim == 2 else cv2.COLOR_BGR2BGRA)
    atlas, textures = _pack_atlas(
        [bgra_image, *(billboard_image for _, billboard_image in _get_billboard_textures(2).values())],
        mirrored_count=1,
    )
    textures = textures[[0, 0, *range(len(textures))]]
    street_width_m = 8.0 if near else 16.0
    layers = (
        _create_ground_and_walls(street_width_m, 8.0, (8.0, 5.0)) if near else []
    ) + _create_subject_layers(subjects, seed, street_width_m)
    backdrop = np.array([1 / _PHOTO_WIDTH, 1 / (_PHOTO_WIDTH * aspect_ratio), 0.5])
    return Scene(atlas, textures, np.array(layers, LAYER_DTYPE), backdrop)


def _read_image(path: Path) -> Plane:
    image = cv2.imread(str(path)) if path.is_file() else None
    if image is None:
        raise InputError(
            f"{path}: cannot read or decode the image. Use a PNG or JPEG file.", code="scene.unreadable_image"
        )
    return image
