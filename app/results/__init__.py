"""The public JSON of every command, as explicit models. Keys may be added, but never renamed or removed."""

import json
from typing import Any, Self

from pydantic import BaseModel, ConfigDict


class JsonResult(BaseModel):
    """Nested values are read from attributes, so an internal field becomes public only by being listed here."""

    model_config = ConfigDict(from_attributes=True, extra="forbid", defer_build=True)

    @classmethod
    def from_attributes(cls, *sources: object, **fields: Any) -> Self:
        """Build a result from `fields`, and read the other keys from the attributes of `sources`."""
        names = cls.model_fields.keys()
        attributes = {name: getattr(source, name) for source in sources for name in names if hasattr(source, name)}
        return cls.model_validate(attributes | fields)

    def to_json(self) -> str:
        """Return one line of ASCII JSON, without the optional keys that were never set."""
        return json.dumps(self.model_dump(mode="json", exclude_unset=True), allow_nan=False)
