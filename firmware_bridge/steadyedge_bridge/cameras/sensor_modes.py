"""The geometry of a sensor's readout modes, and their ranking for stabilization."""

from dataclasses import dataclass

Size = tuple[int, int]


@dataclass(frozen=True)
class ModeGeometry:
    size: Size
    window_size: Size
    """The region of the sensor that the mode reads, in unbinned pixels. It is centred."""
    max_fps: float

    def compute_view_width_px(self, output_size: Size) -> float:
        """Return the width in unbinned pixels of the largest crop with the aspect ratio of `output_size`."""
        return min(self.window_size[0], self.window_size[1] * output_size[0] / output_size[1])

    def compute_crop_factor(self, full_mode: "ModeGeometry", output_size: Size) -> float:
        """Return the factor by which `full_mode` would widen the field of view of `output_size`."""
        return full_mode.compute_view_width_px(output_size) / self.compute_view_width_px(output_size)

    def compute_shortfall(self, output_size: Size, fps: float) -> tuple[float, float]:
        """Return the frame-rate deficit from `fps` and the relative resolution deficit from `output_size`.

        Each deficit is 0 if the mode meets the request.
        """
        resolution_ratio = min(self.size[0] / output_size[0], self.size[1] / output_size[1], 1)
        return max(fps - self.max_fps, 0), 1 - resolution_ratio

    def compute_cost(self, output_size: Size, fps: float) -> tuple[float, float, float]:
        """Return a sort key: shortfall, then widest field of view. picamera2 often selects a narrow crop."""
        return *self.compute_shortfall(output_size, fps), -self.compute_view_width_px(output_size)
