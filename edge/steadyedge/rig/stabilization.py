"""The [stabilization] table. `--help` imports this module, so it must not import numpy."""

from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveInt

from steadyedge_bridge.settings import Settings

PlannerName = Literal["learned", "optimizer"]
MAX_LOOKAHEAD = 30


class Stabilization(Settings):
    """Each field is a rig key, a `Stabilizer` keyword and a command option, whose help is its description."""

    lookahead: int = Field(
        default=10,
        ge=0,
        le=MAX_LOOKAHEAD,
        description=f"Future frames that the planner reads, 0 to {MAX_LOOKAHEAD}. Also the output delay.",
    )
    crop: float = Field(
        default=0.1, ge=0, le=0.4, description="Fraction of the image cropped from each side, 0 to 0.4."
    )
    planner: PlannerName | None = Field(
        default=None,
        description="Virtual camera path planner. By default, the one with less shake at this look-ahead.",
    )
    model: Path | None = Field(
        default=None,
        description="Learned planner model from `steadyedge convert`. By default, the shipped model.",
    )
    size: tuple[PositiveInt, PositiveInt] | None = Field(
        default=None, description="Output width and height, such as 1280x720. By default, the input size."
    )
