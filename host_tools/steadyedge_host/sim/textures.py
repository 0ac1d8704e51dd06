"""Procedural street textures: BGRA images with power-of-two sides and premultiplied alpha."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import ArrayLike

from steadyedge_bridge.records import Float64Array, Plane

WALL_SIZE_M = (48.0, 13.0)
WALL_DEPTH_BELOW_GROUND_M = 1.0
"""Walls extend this far below ground level, so that the ground's antialiased edge blends with them."""
GROUND_SIZE_M = (8.0, 16.0)
SKY_SIZE = (8 / 3, 2.0)
"""Size of the sky texture, in focal lengths. Its bottom edge is the horizon."""

_HOUSE_COLOURS = ("d9604c", "f0c060", "5b93b8", "ecdfc8", "de8748", "6fa890", "b8505a", "8fb4d0")
_SHIRT_COLOURS = ("d8392b", "f2c230", "2a6fc0", "ecece4")
_FLOWER_COLOURS = ("3f7d3a", "e2405c")
_TRIM_COLOUR, _METAL_COLOUR, _GUTTER_COLOUR = "f2ecdc", "23282e", "4a4440"
_LAMP_COLOUR = "ffffff"
"""Only lamps use this level, which `SimCamera` decodes as a highlight far above white."""
_SUBPIXEL_BITS = 4


def _bgr_from_hex(hex_colour: str, brightness: float = 1.0) -> Float64Array:
    return np.array(list(bytes.fromhex(hex_colour))[::-1], np.float64) * brightness


class _Canvas:
    """A BGRA image with coordinates in metres. y points up, and y = 0 is `floor_m` above the bottom edge."""

    def __init__(self, size_m: tuple[float, float], size_px: tuple[int, int], floor_m: float = 0.0) -> None:
        self.image = np.zeros((size_px[1], size_px[0], 4), np.uint8)
        self._scale = np.divide(size_px, size_m) * [1, -1] * 2**_SUBPIXEL_BITS
        self._origin = np.array([-0.5, size_px[1] - 0.5]) * 2**_SUBPIXEL_BITS + self._scale * [0, floor_m]

    def draw_polygon(self, points_m: ArrayLike, colour: str, brightness: float = 1.0) -> None:
        points = (np.asarray(points_m) * self._scale + self._origin).astype(np.int32)
        bgra = (*(value * brightness for value in bytes.fromhex(colour)[::-1]), 255)
        cv2.fillPoly(self.image, [points], bgra, cv2.LINE_AA, _SUBPIXEL_BITS)

    def draw_rectangle(
        self, x: float, y: float, width: float, height: float, colour: str, brightness: float = 1.0
    ) -> None:
        self.draw_polygon(
            [(x, y), (x + width, y), (x + width, y + height), (x, y + height)], colour, brightness
        )

    def draw_circle(self, x: float, y: float, radius: float, colour: str, brightness: float = 1.0) -> None:
        vertices = complex(x, y) + radius * np.exp(1j * np.linspace(0, 2 * np.pi, 16, endpoint=False))
        self.draw_polygon(np.column_stack([vertices.real, vertices.imag]), colour, brightness)

    def apply_noise(self, rng: np.random.Generator, noise_strength: float) -> Plane:
        """Return the image darkened by multi-scale noise, so that every region has trackable texture."""
        brightness = 1 - noise_strength * np.clip(
            0.5 + 0.25 * _generate_fractal_noise(rng, self.image.shape[1::-1], 0.9), 0, 1
        )
        factors = cv2.convertScaleAbs(brightness, alpha=255)
        return cv2.multiply(self.image, cv2.cvtColor(factors, cv2.COLOR_GRAY2BGRA), scale=1 / 255)


def _generate_fractal_noise(
    rng: np.random.Generator, size: Sequence[int], persistence: float, octave_count: int = 6
) -> Plane:
    """Return tileable fractal noise of `size` (width, height), with unit RMS."""
    noise: Plane = rng.standard_normal(
        (max(size[1] >> octave_count, 1), max(size[0] >> octave_count, 1)), np.float32
    )
    for octave in range(1, octave_count + 1):
        noise = cv2.pyrUp(np.pad(noise, 2, "wrap"))[4:-4, 4:-4]
        if octave < octave_count:
            noise = noise + persistence**octave * rng.standard_normal(noise.shape, np.float32)
    return np.asarray(noise / noise.std())


def _draw_window(
    canvas: _Canvas, rng: np.random.Generator, x: float, y: float, shutter_colour: str | None
) -> None:
    if shutter_colour:
        canvas.draw_rectangle(x - 0.72, y, 1.44, 1.4, shutter_colour, 0.6)
    canvas.draw_rectangle(x - 0.48, y - 0.05, 0.96, 1.52, _TRIM_COLOUR)
    glass_colour = "e8c880" if rng.random() < 0.12 else "34506a"
    for pane_x in (x - 0.39, x + 0.05):
        for pane_y, height in ((0.05, 0.8), (0.97, 0.4)):
            canvas.draw_rectangle(pane_x, y + pane_y, 0.33, height, glass_colour, rng.uniform(0.55, 1.0))
    if rng.random() < 0.35:
        canvas.draw_rectangle(x - 0.5, y - 0.28, 1.0, 0.22, "6a4630")
        for flower_x in np.linspace(-0.45, 0.45, 8):
            canvas.draw_circle(x + flower_x, y + rng.uniform(-0.08, 0.1), 0.08, rng.choice(_FLOWER_COLOURS))


def _draw_shop(canvas: _Canvas, rng: np.random.Generator, x: float, width: float, colour: str) -> None:
    canvas.draw_rectangle(x + 0.4, 0, 1.2, 2.35, _TRIM_COLOUR)
    canvas.draw_rectangle(x + 0.52, 0, 0.96, 2.22, colour, 0.45)
    canvas.draw_rectangle(x + 0.7, 1.2, 0.6, 0.8, "8fb0c4")
    canvas.draw_rectangle(x + 2.0, 0.55, width - 2.4, 1.9, _TRIM_COLOUR)
    canvas.draw_rectangle(x + 2.1, 0.65, width - 2.6, 1.7, "26323e")
    for item_x in np.arange(x + 2.25, x + width - 0.85, 0.42):
        canvas.draw_rectangle(item_x, 0.7, 0.28, rng.uniform(0.2, 0.8), rng.choice(_HOUSE_COLOURS))
    for index, item_x in enumerate(np.arange(x + 1.85, x + width - 0.5, 0.32)):
        stripe_style = (_TRIM_COLOUR, 1.0) if index % 2 else (colour, 0.8)
        canvas.draw_rectangle(item_x, 2.15, 0.32, 0.65, *stripe_style)
        canvas.draw_circle(item_x + 0.16, 2.15, 0.15, *stripe_style)


def _draw_house(canvas: _Canvas, rng: np.random.Generator, x: float, width: float, house_index: int) -> None:
    colour, accent_colour = (
        _HOUSE_COLOURS[house_index],
        _HOUSE_COLOURS[(house_index + 3) % len(_HOUSE_COLOURS)],
    )
    floor_count = 1 + (house_index % 3 > 0)
    eaves_y, centre_x = 3.6 + 2.4 * floor_count + rng.uniform(0, 0.5), x + width / 2
    if house_index % 2:
        canvas.draw_rectangle(x + 1, eaves_y, 0.55, 2.4, "8a4a38")
        canvas.draw_polygon(
            [(x, eaves_y), (x + 0.5, eaves_y + 1.8), (x + width - 0.5, eaves_y + 1.8), (x + width, eaves_y)],
            "9c4632",
        )
        for tile_row_y in np.arange(0.3, 1.8, 0.3):
            canvas.draw_rectangle(
                x + tile_row_y * 0.3, eaves_y + tile_row_y, width - tile_row_y * 0.6, 0.02, "9c4632", 0.7
            )
    else:
        for gable_step in range(4):
            half_width = width / 2 * (1 - (gable_step + 0.6) / 4.4)
            canvas.draw_rectangle(
                centre_x - half_width, eaves_y + 0.65 * gable_step, 2 * half_width, 0.65, colour
            )
            canvas.draw_rectangle(
                centre_x - half_width - 0.06,
                eaves_y + 0.65 * gable_step + 0.56,
                2 * half_width + 0.12,
                0.09,
                _TRIM_COLOUR,
            )
    canvas.draw_circle(centre_x, eaves_y + 0.95, 0.42, _TRIM_COLOUR)
    canvas.draw_circle(centre_x, eaves_y + 0.95, 0.3, "34506a")
    canvas.draw_rectangle(x, 0, width, eaves_y, colour)
    canvas.draw_rectangle(x, 0, width, 0.45, "8c8478")
    for trim_y in (3.1, eaves_y - 0.15):
        canvas.draw_rectangle(x, trim_y, width, 0.15, _TRIM_COLOUR)
    canvas.draw_rectangle(x, 0, 0.08, eaves_y, _METAL_COLOUR)
    for floor_index in range(floor_count):
        for x_fraction in (np.arange(3) + 0.5) / 3:
            _draw_window(
                canvas,
                rng,
                x + width * x_fraction,
                3.95 + 2.4 * floor_index,
                accent_colour if house_index % 3 == 0 else None,
            )
    _draw_shop(canvas, rng, x, width, accent_colour)


def create_wall_texture(detail: int) -> Plane:
    """Return the texture of a row of gabled houses."""
    rng, canvas = (
        np.random.default_rng(1),
        _Canvas(WALL_SIZE_M, (2048 * detail, 512 * detail), WALL_DEPTH_BELOW_GROUND_M),
    )
    widths = rng.uniform(0.85, 1.15, len(_HOUSE_COLOURS))
    widths *= WALL_SIZE_M[0] / widths.sum()
    for index, (right_x, width) in enumerate(zip(np.cumsum(widths), widths, strict=True)):
        _draw_house(canvas, rng, right_x - width, width, index)
    canvas.draw_rectangle(-1, -2, WALL_SIZE_M[0] + 2, 2.1, _GUTTER_COLOUR)
    return canvas.apply_noise(rng, 0.16)


def create_ground_texture(detail: int) -> Plane:
    """Return the texture of cobblestones between two pavements. The street runs along the image's x axis."""
    rng, canvas = np.random.default_rng(2), _Canvas(GROUND_SIZE_M, (512 * detail, 1024 * detail))
    length, width = GROUND_SIZE_M
    canvas.draw_rectangle(-1, -1, length + 2, width + 2, "5e564e")
    corners = np.array([(1, 0.1), (3, 0.1), (3.8, 1), (3.8, 3), (3, 3.8), (1, 3.8), (0.2, 3), (0.2, 1)]) / 4
    for x in np.arange(0, length, 1 / 3):
        y = 2.6 - rng.uniform(0, 0.3)
        while y < width - 2.6:
            stone_size = np.array([1 / 3, rng.uniform(0.25, 0.45)])
            stone_vertices = (corners + rng.normal(0, 0.02, corners.shape)) * (stone_size - 0.02) + (x, y)
            canvas.draw_polygon(
                stone_vertices, ("b4a898", "a09c9a", "b89c84")[rng.integers(3)], rng.uniform(0.72, 1.1)
            )
            y += stone_size[1]
    for pavement_y, kerb_y in ((0, 2.4), (width - 2.4, width - 2.65)):
        canvas.draw_rectangle(-1, pavement_y, length + 2, 2.4, "7c7264")
        for x in np.arange(0, length, 0.8):
            for y in (0, 0.8, 1.6):
                canvas.draw_rectangle(
                    x + 0.025, pavement_y + y + 0.025, 0.74, 0.74, "dcd0b8", rng.uniform(0.85, 1.0)
                )
            canvas.draw_rectangle(x, kerb_y, 0.77, 0.25, "e4e0d8", rng.uniform(0.85, 1.0))
    return canvas.apply_noise(rng, 0.22)


def create_sky_texture(detail: int) -> Plane:
    """Return the texture of a cloudy sky above distant mountains."""
    rng, size = np.random.default_rng(3), (1024, 1024)
    heights = np.linspace(SKY_SIZE[1], 0, size[1])
    gradient_stops = [_bgr_from_hex(colour) for colour in ("dce8ee", "8fc0ea", "4a8cd8", "3070c8")]
    gradient = np.column_stack(
        [np.interp(heights, [0, 0.16, 0.5, 2], channel) for channel in np.transpose(gradient_stops)]
    )
    noise = cv2.resize(_generate_fractal_noise(rng, (size[0] // 2, size[1]), 0.5, 5), size)
    cloud_alpha = np.clip(noise - 0.35, 0, 1) * np.clip(heights[:, None] * 9 - 0.5, 0, 1).astype(np.float32)
    clear_sky = np.repeat(gradient.astype(np.uint8)[:, None], size[0], axis=1)
    cloudy_sky = cv2.blendLinear(clear_sky, np.full_like(clear_sky, 244), 1 - cloud_alpha, cloud_alpha)
    canvas = _Canvas(SKY_SIZE, (size[0] * detail, size[1]))
    canvas.image[:] = cv2.cvtColor(cv2.resize(cloudy_sky, canvas.image.shape[1::-1]), cv2.COLOR_BGR2BGRA)
    for colour, height in (("94aecc", 0.075), ("7c9cae", 0.035)):
        ridge_heights = height * (1 + 0.3 * _generate_fractal_noise(rng, (512, 16), 0.5, 4)[0])
        ridge_vertices = np.column_stack(
            [np.linspace(0, SKY_SIZE[0], len(ridge_heights) + 1), [*ridge_heights, ridge_heights[0]]]
        )
        canvas.draw_polygon([(-1, -1), *ridge_vertices, (SKY_SIZE[0] + 1, -1)], colour)
    return canvas.image


def _draw_person(canvas: _Canvas, shirt_colour: str) -> None:
    for hip_x, foot_x in ((0.37, 0.28), (0.53, 0.6)):
        canvas.draw_polygon(
            [(hip_x - 0.08, 0.9), (hip_x + 0.08, 0.9), (foot_x + 0.05, 0.1), (foot_x - 0.05, 0.1)], "2c3a52"
        )
        canvas.draw_rectangle(foot_x - 0.07, 0.03, 0.17, 0.08, _METAL_COLOUR)
    for shoulder_x, hand_x in ((0.27, 0.17), (0.63, 0.73)):
        canvas.draw_polygon(
            [(shoulder_x, 1.46), (0.45, 1.3), (hand_x + 0.04, 0.92), (hand_x - 0.04, 0.92)], shirt_colour, 0.8
        )
        canvas.draw_circle(hand_x, 0.88, 0.045, "d8a078")
    canvas.draw_polygon([(0.28, 0.85), (0.62, 0.85), (0.64, 1.44), (0.45, 1.5), (0.26, 1.44)], shirt_colour)
    for stripe_y in (1.0, 1.14, 1.28):
        canvas.draw_rectangle(0.29, stripe_y, 0.32, 0.045, shirt_colour, 0.55)
    canvas.draw_rectangle(0.66, 0.55, 0.18, 0.26, "8a5a34")
    canvas.draw_circle(0.45, 1.64, 0.115, "3c2a20")
    canvas.draw_circle(0.45, 1.59, 0.095, "d8a078")


def create_billboard_textures(detail: int) -> dict[str, tuple[tuple[float, float], Plane]]:
    """Return each billboard's (width, height) in metres and its texture, by name."""
    rng = np.random.default_rng(4)
    sizes_m = {
        "tree": (3.6, 5.6),
        "lamp": (0.8, 4.0),
        **{f"person{i}": (0.9, 1.8) for i in range(len(_SHIRT_COLOURS))},
    }
    canvases = {name: _Canvas(size, (128 * detail, 256 * detail)) for name, size in sizes_m.items()}
    for index, shirt_colour in enumerate(_SHIRT_COLOURS):
        _draw_person(canvases[f"person{index}"], shirt_colour)
    tree_canvas, lamp_canvas = canvases["tree"], canvases["lamp"]
    tree_canvas.draw_polygon([(1.62, 0.06), (1.98, 0.06), (1.88, 3), (1.72, 3)], "54402e")
    for layer_fraction in np.linspace(0, 1, 260):
        x, y = (
            (1.42 - 0.3 * layer_fraction)
            * np.sqrt(rng.random())
            * np.sin(rng.uniform(0, 7) + np.array([0, np.pi / 2]))
        )
        brightness = 0.42 + 0.4 * layer_fraction + 0.1 * (y - x) + rng.uniform(0, 0.1)
        tree_canvas.draw_circle(1.8 + x, 3.75 + 1.1 * y, 0.26 - 0.17 * layer_fraction, "78b446", brightness)
    lamp_canvas.draw_rectangle(0.36, 0.05, 0.08, 3.2, _METAL_COLOUR)
    lamp_canvas.draw_rectangle(0.31, 0.05, 0.18, 0.7, _METAL_COLOUR)
    lamp_canvas.draw_polygon([(0.26, 3.2), (0.54, 3.2), (0.66, 3.7), (0.4, 3.92), (0.14, 3.7)], _METAL_COLOUR)
    lamp_canvas.draw_polygon([(0.3, 3.27), (0.5, 3.27), (0.58, 3.66), (0.22, 3.66)], _LAMP_COLOUR)
    return {name: (sizes_m[name], canvas.image) for name, canvas in canvases.items()}
