"""The base model of every table in a rig file."""

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """An immutable model that rejects unknown keys and non-finite numbers."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)
