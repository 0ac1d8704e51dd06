"""Ray-casting kernels. They process one image row at a time, in short loops that vectorize.

A scene is a list of axis-aligned rectangles (layers), sorted from near to far, in front of a backdrop. Pixels
are premultiplied BGRA in a uint32.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from steadyedge.kernels.jit import kernel

Array = NDArray[Any]
f32, i32, u32 = np.float32, np.int32, np.uint32

BLOCK_PX = 8
"""Rays are computed exactly at this pixel spacing, and interpolated linearly in between."""
STREET_PERIOD_M = 96.0
"""The street geometry repeats along z with this period."""
ENCODE_TABLE_LENGTH = 1 << 14

LAYER_DTYPE = np.dtype(
    [(name, np.int64) for name in ("texture", "normal_axis", "u_axis", "v_axis", "is_billboard")]
    + [
        ("corner_m", float, 3),
        ("velocity_m_s", float, 3),
        ("u_m", float),
        ("v_m", float),
        ("max_abs_x_m", float),
    ]
)
"""A rectangle whose texture spans `u_m` by `v_m` from `corner_m`. Only a billboard is bounded in u, and it
is clipped where |x| exceeds `max_abs_x_m`."""
TEXTURE_DTYPE = np.dtype([(name, np.int32) for name in ("start", "log2_width", "log2_height", "mirrored")])
"""A texture's atlas offset and size. Each texture is a ripmap: a mipmap with independent x and y levels."""


@kernel
def _locate_layer(layer: Any, origin_m: Array, t_s: float) -> tuple[tuple[float, float, float], float]:
    """Return the camera-relative corner of the nearest periodic copy of `layer`, and its opacity."""
    x = layer.corner_m[0] + layer.velocity_m_s[0] * t_s
    y = layer.corner_m[1] + layer.velocity_m_s[1] * t_s - origin_m[1]
    z = layer.corner_m[2] + layer.velocity_m_s[2] * t_s - origin_m[2]
    z -= STREET_PERIOD_M * np.floor(z / STREET_PERIOD_M + 0.5)
    if not layer.is_billboard:
        return (x - origin_m[0], y, z), 1.0
    # Wrap x: a billboard that exits through one wall re-enters through the other.
    wrap_width_m = 2 * layer.max_abs_x_m + layer.u_m
    x -= wrap_width_m * np.floor((x + layer.max_abs_x_m + layer.u_m) / wrap_width_m) + origin_m[0]
    # Billboards fade out near the far limit and near the camera, so that they never appear abruptly.
    distance_m = np.hypot(x + layer.u_m / 2, z)
    return (x, y, z), max(min(1.0, (STREET_PERIOD_M / 2 - abs(z)) / 10, 2 * distance_m - 1.5), 0.0)


@kernel
def _mirror_coordinate(x: Any) -> Any:
    """Map `x` into [0, 1] by mirrored repetition."""
    return abs(x - f32(2) * np.floor(x * f32(0.5) + f32(0.5)))


@kernel
def _select_ripmap_level(squared_footprint: Any, log2_size: Any) -> Any:
    """Return log2 of the size of the level whose texels span 0.8 to 1.6 pixels, using the float exponent."""
    exponent = i32(i32(f32(squared_footprint * f32(2.56)).view(i32) >> i32(23)) - i32(127))
    return min(max(i32(-i32(exponent >> i32(1))), i32(0)), log2_size)


@kernel
def _blend_pixels(pixel: Any, weight: Any, other_pixel: Any, other_weight: Any) -> Any:
    """Return the weighted sum of `pixel` and `other_pixel`. Weights are in units of 1/256.

    Each operation processes two channels.
    """
    mask, rounding, channel_bits = u32(0x00FF00FF), u32(0x00800080), u32(8)
    even_channels = u32((pixel & mask) * weight + (other_pixel & mask) * other_weight + rounding)
    odd_channels = u32(
        ((pixel >> channel_bits) & mask) * weight
        + ((other_pixel >> channel_bits) & mask) * other_weight
        + rounding
    )
    return u32(((even_channels >> channel_bits) & mask) | (odd_channels & u32(0xFF00FF00)))


@kernel
def _composite_texture(atlas: Array, texture: Any, coordinates: Array, taps: Array, row: Array) -> None:
    """Composite `texture` behind `row`. `coordinates` holds u, v, their squared footprints and opacity."""
    pixel_count, one = len(row), i32(1)
    atlas_offset, log2_width, log2_height = texture.start, texture.log2_width, texture.log2_height
    is_mirrored = texture.mirrored != 0
    ripmap_width, ripmap_height = i32(i32(2) << log2_width), i32(i32(2) << log2_height)
    u_values, v_values, u_footprints, v_footprints, opacities = (
        coordinates[0],
        coordinates[1],
        coordinates[2],
        coordinates[3],
        coordinates[4],
    )
    lefts, rights, tops, bottoms, x_weights, y_weights = taps[0], taps[1], taps[2], taps[3], taps[4], taps[5]
    for i in range(pixel_count):
        width = i32(one << _select_ripmap_level(u_footprints[i], log2_width))
        x = (_mirror_coordinate(u_values[i]) if is_mirrored else u_values[i] - np.floor(u_values[i])) * f32(
            width
        ) - f32(0.5)
        x = min(max(x, f32(0)), f32(width) - f32(1)) if is_mirrored else x
        fixed_point = i32(np.floor(x * f32(256) + f32(0.5)))
        level_offset, column = i32(ripmap_width - i32(width << one)), i32(fixed_point >> i32(8))
        lefts[i] = level_offset + (column & i32(width - one))
        rights[i] = level_offset + (i32(column + one) & i32(width - one))
        x_weights[i] = fixed_point & i32(255)
    for i in range(pixel_count):
        height = i32(one << _select_ripmap_level(v_footprints[i], log2_height))
        fixed_point = i32(_mirror_coordinate(v_values[i]) * f32(height) * f32(256) - f32(127.5))
        fixed_point = min(max(fixed_point, i32(0)), i32(i32(height - one) << i32(8)))
        texture_row = i32(ripmap_height - i32(height << one) + i32(fixed_point >> i32(8)))
        tops[i] = atlas_offset + i32(texture_row * ripmap_width)
        bottoms[i] = tops[i] + ripmap_width
        y_weights[i] = fixed_point & i32(255)
    for i in range(pixel_count):
        left, right, top, bottom = lefts[i], rights[i], tops[i], bottoms[i]
        lefts[i], rights[i] = atlas[top + left], atlas[top + right]
        tops[i], bottoms[i] = atlas[bottom + left], atlas[bottom + right]
    full_weight = u32(256)
    for i in range(pixel_count):
        top_pixel = _blend_pixels(lefts[i], u32(full_weight - x_weights[i]), rights[i], x_weights[i])
        bottom_pixel = _blend_pixels(tops[i], u32(full_weight - x_weights[i]), bottoms[i], x_weights[i])
        lefts[i] = _blend_pixels(top_pixel, u32(full_weight - y_weights[i]), bottom_pixel, y_weights[i])
    for i in range(pixel_count):
        transmittance = u32(i32(f32(i32(u32(255) - (row[i] >> u32(24)))) * opacities[i] * f32(256.01 / 255)))
        row[i] += _blend_pixels(lefts[i], transmittance, u32(0), u32(0))


@kernel
def _find_visible_span(
    layer: Any, corner_m: tuple[float, float, float], block_rays: Array
) -> tuple[int, int]:
    """Return the column range in which `layer` may be visible, from the boundary rays `block_rays`."""
    normals, rays_u, rays_v = (
        block_rays[layer.normal_axis],
        block_rays[layer.u_axis],
        block_rays[layer.v_axis],
    )
    depth = f32(corner_m[layer.normal_axis])
    depth_sign, depth = f32(np.sign(depth)), abs(depth)
    u_start, v_start = f32(corner_m[layer.u_axis]), f32(corner_m[layer.v_axis])
    u_end, v_end, is_bounded_in_u = (
        f32(u_start + layer.u_m),
        f32(v_start + layer.v_m),
        layer.is_billboard != 0,
    )
    first_block, last_block = i32(len(rays_u)), i32(-1)
    for i in range(len(rays_u) - 1):
        normal_left, normal_right = normals[i] * depth_sign, normals[i + 1] * depth_sign
        v_left, v_right, u_left, u_right = (
            rays_v[i] * depth,
            rays_v[i + 1] * depth,
            rays_u[i] * depth,
            rays_u[i + 1] * depth,
        )
        is_outside = (
            ((v_left < v_start * normal_left) & (v_right < v_start * normal_right))
            | ((v_left > v_end * normal_left) & (v_right > v_end * normal_right))
            | ((normal_left <= 0) & (normal_right <= 0))
        )
        is_outside |= is_bounded_in_u & (
            ((u_left < u_start * normal_left) & (u_right < u_start * normal_right))
            | ((u_left > u_end * normal_left) & (u_right > u_end * normal_right))
        )
        first_block = min(first_block, i32(len(rays_u)) if is_outside else i32(i))
        last_block = max(last_block, i32(-1) if is_outside else i32(i))
    return int(first_block) * BLOCK_PX, (int(last_block) + 1) * BLOCK_PX


@kernel
def _compute_layer_coordinates(
    layer: Any,
    corner_m: Any,
    opacity: float,
    origin_x_m: float,
    rays: Array,
    span: Any,
    pixel_angle_rad: float,
    coordinates: Array,
) -> None:
    """Fill `coordinates` for the intersections of the `rays` in `span` with `layer`."""
    start, stop = span
    normals, rays_u, rays_v = (
        rays[layer.normal_axis, start:stop],
        rays[layer.u_axis, start:stop],
        rays[layer.v_axis, start:stop],
    )
    depth, u_start, v_start = (
        f32(corner_m[layer.normal_axis]),
        f32(corner_m[layer.u_axis]),
        f32(corner_m[layer.v_axis]),
    )
    u_scale, v_scale, layer_opacity = f32(1 / layer.u_m), f32(1 / layer.v_m), f32(opacity)
    min_u, max_u = f32(-1e5), f32(1e5)
    if layer.is_billboard:
        min_u = f32(max(0.0, (-layer.max_abs_x_m - origin_x_m - u_start) * u_scale))
        max_u = f32(min(1.0, (layer.max_abs_x_m - origin_x_m - u_start) * u_scale))
    out_u, out_v, u_footprints, v_footprints, opacities = (
        coordinates[0],
        coordinates[1],
        coordinates[2],
        coordinates[3],
        coordinates[4],
    )
    for i in range(len(normals)):
        distance = depth / normals[i]
        u, v = (distance * rays_u[i] - u_start) * u_scale, (distance * rays_v[i] - v_start) * v_scale
        is_inside = (distance > 0) & (u >= min_u) & (u <= max_u) & (v >= 0) & (v <= 1)
        out_u[i], out_v[i] = (u if is_inside else f32(0)), (v if is_inside else f32(0))
        opacities[i] = layer_opacity if is_inside else f32(0)
    u_footprint_scale, v_footprint_scale = (
        f32((pixel_angle_rad * depth * u_scale) ** 2),
        f32((pixel_angle_rad * depth * v_scale) ** 2),
    )
    for i in range(len(normals)):
        normal_squared = normals[i] * normals[i]
        inverse_n4 = f32(1) / (normal_squared * normal_squared + f32(1e-20))
        u_footprints[i] = u_footprint_scale * (normal_squared + rays_u[i] * rays_u[i]) * inverse_n4
        v_footprints[i] = v_footprint_scale * (normal_squared + rays_v[i] * rays_v[i]) * inverse_n4
    # Texture filtering does not antialias the layer's edge, so ramp the opacity over the last pixel.
    for i in range(len(normals)):
        opacities[i] *= min(min(out_v[i], f32(1) - out_v[i]) / np.sqrt(v_footprints[i] + f32(1e-20)), f32(1))


@kernel
def _compute_backdrop_coordinates(
    backdrop: Array, rays: Array, span: Any, pixel_angle_rad: float, coordinates: Array
) -> None:
    """Fill `coordinates` for the backdrop.

    It has four faces at infinity, each two units wide, and is compressed in v toward the poles.
    """
    start, stop = span
    rays_x, rays_y, rays_z = rays[0, start:stop], rays[1, start:stop], rays[2, start:stop]
    u_scale, v_scale, horizon_v = f32(backdrop[0]), f32(backdrop[1]), f32(backdrop[2])
    u_values, v_values = coordinates[0], coordinates[1]
    for i in range(len(rays_x)):
        x, z = rays_x[i], rays_z[i]
        is_z_major = abs(z) >= abs(x)
        major_component = z if is_z_major else x
        inverse_major = f32(1) / (major_component if abs(major_component) > f32(1e-9) else f32(1e-9))
        face_centre = (f32(0) if is_z_major else f32(2)) + (f32(0) if major_component > 0 else f32(4))
        u_values[i] = (face_centre + (x if is_z_major else -z) * inverse_major) * u_scale + f32(0.5)
        y = rays_y[i] * abs(inverse_major)
        compressed_y = (f32(2) if y > 0 else f32(-2)) - f32(1) / y
        v_values[i] = (y if abs(y) <= 1 else compressed_y) * v_scale + horizon_v
    coordinates[2, : len(rays_x)] = (pixel_angle_rad * u_scale) ** 2
    coordinates[3, : len(rays_x)] = (pixel_angle_rad * v_scale) ** 2
    coordinates[4, : len(rays_x)] = 1


@kernel
def _generate_row_rays(
    grid: Array, x_px: float, y_px: float, world_from_camera: Array, block_rays: Array, rays: Array
) -> None:
    """Fill `rays` with one row's rays in world axes. Its first pixel is at (`x_px`, `y_px`) in `grid`."""
    grid_column, grid_row = int(x_px / BLOCK_PX), int(y_px / BLOCK_PX)
    x_fraction, y_fraction = f32(x_px / BLOCK_PX - grid_column), f32(y_px / BLOCK_PX - grid_row)
    block_rays[:] = 0
    for axis in range(3):
        top_rays, bottom_rays = grid[axis, grid_row, grid_column:], grid[axis, grid_row + 1, grid_column:]
        rays_x, rays_y, rays_z = block_rays[0], block_rays[1], block_rays[2]
        x_weight, y_weight, z_weight = (
            f32(world_from_camera[0, axis]),
            f32(world_from_camera[1, axis]),
            f32(world_from_camera[2, axis]),
        )
        for i in range(len(rays_x)):
            top_value = top_rays[i] + x_fraction * (top_rays[i + 1] - top_rays[i])
            bottom_value = bottom_rays[i] + x_fraction * (bottom_rays[i + 1] - bottom_rays[i])
            component = top_value + y_fraction * (bottom_value - top_value)
            rays_x[i] += x_weight * component
            rays_y[i] += y_weight * component
            rays_z[i] += z_weight * component
    for axis in range(3):
        block_values, pixel_values = block_rays[axis], rays[axis]
        for i in range(len(block_values) - 1):
            first_value, step = block_values[i], (block_values[i + 1] - block_values[i]) * f32(1 / BLOCK_PX)
            for j in range(BLOCK_PX):
                pixel_values[i * BLOCK_PX + j] = first_value + step * f32(j)


@kernel
def render_rows(
    scene: Any, grid: Array, pixel_angle_rad: float, poses: Any, decode_table: Array, intensity: Array
) -> None:
    """Fill `intensity`, shape (rows, width, 3), with the scene's linear BGR summed over each row's poses."""
    atlas, textures, layers, backdrop = scene
    times_s, rotations, origins_m, grid_origins_px = poses
    width = intensity.shape[1]
    block_count = -(-width // BLOCK_PX)
    block_rays, rays = np.empty((3, block_count + 1), f32), np.empty((3, block_count * BLOCK_PX), f32)
    coordinates, taps = np.empty((5, block_count * BLOCK_PX), f32), np.empty((6, block_count * BLOCK_PX), u32)
    row = np.empty(block_count * BLOCK_PX, u32)
    intensity[:] = 0
    for y in range(len(intensity)):
        row_sums = intensity[y].reshape(-1)
        for k in range(times_s.shape[1]):
            origin_m = origins_m[y, k]
            _generate_row_rays(
                grid, grid_origins_px[y, k, 0], grid_origins_px[y, k, 1], rotations[y, k], block_rays, rays
            )
            row[:] = 0
            for layer in layers:
                corner_m, opacity = _locate_layer(layer, origin_m, times_s[y, k])
                start, stop = _find_visible_span(layer, corner_m, block_rays)
                if start < stop and opacity > 0:
                    _compute_layer_coordinates(
                        layer,
                        corner_m,
                        opacity,
                        origin_m[0],
                        rays,
                        (start, stop),
                        pixel_angle_rad,
                        coordinates,
                    )
                    _composite_texture(atlas, textures[layer.texture], coordinates, taps, row[start:stop])
            start, stop = 0, width
            while start < stop and row[start] >= u32(0xFF000000):
                start += 1
            while start < stop and row[stop - 1] >= u32(0xFF000000):
                stop -= 1
            _compute_backdrop_coordinates(backdrop, rays, (start, stop), pixel_angle_rad, coordinates)
            _composite_texture(atlas, textures[0], coordinates, taps, row[start:stop])
            for x in range(width):
                row_sums[3 * x] += decode_table[row[x] & u32(255)]
                row_sums[3 * x + 1] += decode_table[(row[x] >> u32(8)) & u32(255)]
                row_sums[3 * x + 2] += decode_table[(row[x] >> u32(16)) & u32(255)]


@kernel
def apply_sensor_response(
    intensity: Array,
    scale: float,
    shot_variance: float,
    read_std: float,
    noise_table: Array,
    noise_offsets: Array,
) -> None:
    """Scale `intensity` in place, add noise, and clip to [0, 1].

    The noise variance is `shot_variance` × signal + `read_std`².
    """
    gain, variance_per_signal, read_variance = f32(scale), f32(shot_variance), f32(read_std * read_std)
    for y in range(len(intensity)):
        row, noise = intensity[y].reshape(-1), noise_table[noise_offsets[y] :]
        for i in range(len(row)):
            signal = row[i] * gain
            row[i] = min(
                max(signal + np.sqrt(variance_per_signal * signal + read_variance) * noise[i], f32(0)), f32(1)
            )


@kernel
def encode_srgb(intensity: Array, encode_table: Array, image: Array) -> None:
    """Convert linear `intensity` in [0, 1] to 8-bit sRGB in `image`."""
    values, encoded_values = intensity.reshape(-1), image.reshape(-1)
    for i in range(len(values)):
        encoded_values[i] = encode_table[u32(values[i] * f32(ENCODE_TABLE_LENGTH - 1) + f32(0.5))]


@kernel
def find_ray_hits(scene: Any, times_s: Array, origins_m: Array, rays: Array) -> tuple[Array, Array]:
    """Return each ray's hit distance, in multiples of its length, and the index of the layer hit, or -1."""
    atlas, textures, layers, _ = scene
    distances, layer_indices = np.full(len(rays), np.inf), np.full(len(rays), -1)
    for i in range(len(rays)):
        origin_m, ray = origins_m[i], rays[i]
        for index, layer in enumerate(layers):
            corner_m, opacity = _locate_layer(layer, origin_m, times_s[i])
            distance = corner_m[layer.normal_axis] / ray[layer.normal_axis]
            u = (distance * ray[layer.u_axis] - corner_m[layer.u_axis]) / layer.u_m
            v = (distance * ray[layer.v_axis] - corner_m[layer.v_axis]) / layer.v_m
            if not (0 < distance < distances[i] and 0 <= v < 1) or (layer.is_billboard and not 0 <= u < 1):
                continue
            texture = textures[layer.texture]
            width, height = 1 << texture.log2_width, 1 << texture.log2_height
            column = int(np.floor(u * width)) & (width - 1)
            if (atlas[texture.start + 2 * width * int(v * height) + column] >> 24) * opacity > 127:
                distances[i], layer_indices[i] = distance, index
    return distances, layer_indices
