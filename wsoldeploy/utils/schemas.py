"""The base class of schemas for files that users write."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

UnitInterval = Annotated[float, Field(ge=0, le=1)]


class StrictModel(BaseModel):
    """An immutable model that rejects unknown keys and non-finite numbers. A field's alias is its key in the file."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, serialize_by_alias=True)
