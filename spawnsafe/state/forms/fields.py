"""The fields of dataclasses and pydantic models, from which their libraries generate code at each import."""

from __future__ import annotations

from spawnsafe.program.modules import is_program_class, program_modules
from spawnsafe.program.ownership import class_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_OF_MODEL, _UNSET = "__pydantic_fields__", "PydanticUndefinedType"


def field_names(cls: type) -> list[str]:
    """Two classes of one name are the same class only if these agree."""
    fields = vars(cls).get("__dataclass_fields__") or vars(cls).get(_OF_MODEL)
    return list(fields) if type(fields) is dict else []


def _model_fields(cls: type) -> dict[str, Any]:
    """Not those of pydantic's dataclasses, which keep their defaults as attributes."""
    fields = vars(cls).get(_OF_MODEL)
    return fields if type(fields) is dict and "__dataclass_fields__" not in vars(cls) else {}


def model_defaults(cls: type) -> dict[str, object]:
    """They stand for the class attributes that pydantic has taken away."""
    return {
        name: each.default
        for name, each in _model_fields(cls).items()
        if class_name(type(each.default)) != _UNSET
    }


def set_model_default(cls: Any, name: str, value: object) -> None:
    """A model's compiled validator holds its defaults, and so does that of each model around it."""
    if (field := _model_fields(cls)[name]).default is value:
        return
    field.default = value
    held = (each for module in program_modules().values() for each in list(vars(module).values()))
    classes = (each for each in held if issubclass(type(each), type) and is_program_class(each))
    for model in filter(_model_fields, dict.fromkeys([cls, *classes])):
        model.model_rebuild(force=True, raise_errors=False)
