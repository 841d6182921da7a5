"""How the worker's code keeps what cannot be moved: descriptor numbers, and the bookkeeping around them."""

from __future__ import annotations

from types import CodeType
from typing import TYPE_CHECKING

from spawnsafe.program.actions import CALL, CHANGE, RETURN, STORE, TEST, actions_of, branches, may_write
from spawnsafe.state.decisions.workers_code import WorkersCode, Writes, name_of
from spawnsafe.state.forms.builtin import is_cached_property
from spawnsafe.state.worker.comparison import MISSING

if TYPE_CHECKING:
    from spawnsafe.state.worker.comparison import Path

_MAKE_DESCRIPTORS = frozenset(
    "open dup pipe pipe2 openpty mkstemp fileno eventfd memfd_create detach".split()
)
_DESCRIPTOR_MODULES = frozenset({"os", "fcntl", "mmap"})
_USE_DESCRIPTORS = frozenset(
    "read write close fsync fdopen fstat lseek pread pwrite writev ftruncate flock lockf ioctl mmap".split()
)


def treats_as_descriptor(code: WorkersCode, path: Path) -> bool:
    """Whether the code gives this number to `os.read` and the like, or has it from `os.open`."""
    names = [next((name for name, _ in reversed(code.steps(path)) if name), None)]
    for name in names:
        for function, _ in code.functions_naming([name, f"def {name}"]):
            is_getter = len(function.co_names) < 8 and len(names) < 8
            for action in actions_of(function) if is_getter or _may_handle_descriptors(function) else ():
                if action.kind == CALL and action.detail and action.detail[0].path[-1] == name:
                    if action.path[-1] in _USE_DESCRIPTORS and action.path[0] in _DESCRIPTOR_MODULES:
                        return True
                elif action.kind == RETURN and action.path[-1] == name and function.co_name not in names:
                    names.append(function.co_name)
                elif name == (
                    action.path[-1] if action.kind == STORE else action.kind == RETURN and function.co_name
                ):
                    source = action.detail.path
                    if action.detail.is_result and source[-1] in _MAKE_DESCRIPTORS and source != ("open",):
                        return True
    return False


def written_with(code: WorkersCode, path: Path) -> Writes:
    """The bookkeeping of a resource: what its maker both tests and writes, and the flags that it raises."""
    steps, found = code.steps(path), []
    names = [name for name, _ in steps if name]
    for function, _ in code.functions_naming(names):
        actions = actions_of(function) if any(may_write(function, name) for name in names) else []
        if Writes(actions).to(steps):
            tests = [each for each in actions if each.kind == TEST]
            tested = {each.path for each in tests}
            found += [
                a for test in tests for branch in branches(actions, test) for a in branch if a.path in tested
            ]
            found += [
                a for a in actions if a.kind == STORE and len(a.path) == 1 and a.detail.constant is True
            ]
    return Writes(found)


def changed_with(code: WorkersCode, path: Path) -> list[tuple[int, str]]:
    """For an item of an object's container: the containers that its methods change along with that one."""
    if len(path) < 3 or type(path[-1][1]) is not tuple or type(name := path[-2][1]) is not str:
        return []
    names: set[str] = set()
    for function, _ in code.functions_naming([name]):
        changed = {
            a.path[-1]
            for a in (actions_of(function) if may_write(function, name) else ())
            if a.kind == CHANGE and a.path[0] == ""
        }
        names |= changed if name in changed else set()
    return [(path[-2][0], each) for each in names]


def empty_value(code: WorkersCode, path: Path) -> object:
    """What a new object has in place of a resource that the code will make, or of its flag."""
    node, key = path[-1]
    if is_cached_property(code.comparison.objects[node], key):
        return MISSING
    if type(flag := code.comparison.rows[node][3][key]) is not tuple and flag in (True, False):
        return type(flag)(not flag)
    asks = any(name_of(key) in function.co_consts for function, _ in code.functions_naming([name_of(key)]))
    return None if type(key) is str and not asks else MISSING


def _may_handle_descriptors(code: CodeType) -> bool:
    return not (_DESCRIPTOR_MODULES | _MAKE_DESCRIPTORS).isdisjoint(code.co_names)
