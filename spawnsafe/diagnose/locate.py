"""Chooses the line to show for a culprit: its definition, or the nearest assignment on its path."""

from __future__ import annotations

import re
import sys
from itertools import islice
from types import FunctionType, GeneratorType, MethodType
from typing import Any

from spawnsafe.diagnose.search import Path
from spawnsafe.kinds.classes import PICKLING_HOOKS
from spawnsafe.kinds.classify import Decision
from spawnsafe.program import places
from spawnsafe.program.namespaces import functions_behind
from spawnsafe.program.ownership import (
    class_attribute,
    frames,
    is_users_class,
    is_users_file,
    mro,
    other_stacks,
)
from spawnsafe.program.places import Place

_VARIABLE = re.compile(r"\.<(?:closure|global) (\w+)>|\.gi_frame\.f_locals\['(\w+)'\]")
_MOST_STEPS = 40


def definition(obj: Any) -> Place | None:
    if issubclass(type(obj), type):
        return places.of_class(obj)
    function = next(functions_behind(obj.__func__ if type(obj) is MethodType else obj), None)
    return places.of_code(function.__code__) if function else None


def in_class_or_bases(cls: type, attribute: str) -> Place | None:
    return next(
        filter(None, (places.in_class(base, attribute) for base in mro(cls) if is_users_class(base))),
        None,
    )


class Locator:
    def __init__(self) -> None:
        # Pools and queues pickle in a thread of their own, while the user's code waits in another.
        stacks = [frames(sys._getframe()), *other_stacks().values()]
        self._frames = [each for stack in stacks for each in stack if is_users_file(each.f_code.co_filename)]

    def find(self, path: Path, decision: Decision | None) -> Place | None:
        if decision and decision.hook:
            return places.of_code(decision.hook)
        if decision and "code" in decision.kind.traits and (place := definition(path.obj)):
            # Generated code is shown where the program stores it.
            if not place.filename.startswith("<") or place.filename.startswith(
                ("<ipython", "<stdin", "<python")
            ):
                return place
        if decision and (place := self._hook_at_fault(decision)):
            return place
        steps = list(islice(path.upward(), _MOST_STEPS))
        owners = [type(each.obj) for each in steps if is_users_class(type(each.obj))]
        files = [
            *filter(None, map(places.file_of_class, owners)),
            *(f.f_code.co_filename for f in self._frames),
        ]
        place = next(
            filter(None, (self._assignment(each, list(dict.fromkeys(files))) for each in steps)), None
        )
        if place is None and type(path.obj) is GeneratorType:
            return places.of_code(path.obj.gi_code)
        return place

    def _hook_at_fault(self, decision: Decision) -> Place | None:
        names = {
            "exception": ["__init__"],
            "forwarding wrapper": ["__getattr__"],
            "faulty hook": PICKLING_HOOKS,
        }
        hooks = (class_attribute(type(decision.obj), name) for name in names.get(decision.kind.name, ()))
        return next((definition(hook) for hook in hooks if type(hook) is FunctionType), None)

    def _assignment(self, path: Path, files: list[str]) -> Place | None:
        if path.parent is None:
            return self._variable(path.obj)
        owner, step = path.parent.obj, path.step
        if match := _VARIABLE.fullmatch(step):
            code = owner.gi_code if type(owner) is GeneratorType else owner.__code__  # type: ignore[attr-defined]
            return places.before(
                code.co_filename, match[1] or match[2], code.co_firstlineno
            ) or self._variable(path.obj)
        if step.startswith("['"):
            return places.in_files(files, f"[{step[2:-2]}", f"={step[2:-2]}")
        name = step[1:]
        if not name.isidentifier() or name.startswith("__"):
            return None
        return in_class_or_bases(type(owner), name) or places.in_files(files, f".{name}", f"={name}")

    def _variable(self, obj: object) -> Place | None:
        """Where the code that is now running has put the object in a variable."""
        for frame in self._frames:
            for name, value in list(frame.f_locals.items()):
                if value is obj and (place := places.before(frame.f_code.co_filename, name, frame.f_lineno)):
                    if place.line >= frame.f_code.co_firstlineno:
                        return place
        return None
