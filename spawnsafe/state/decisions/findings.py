"""Which differences are worth a warning, and how they are put to the user. Here a guess is allowed."""

from __future__ import annotations

import sys
from itertools import islice
from types import FunctionType

from spawnsafe.program.actions import CHANGE, LOAD, STORE, TEST, actions_of, may_write
from spawnsafe.program.modules import is_program_class, is_program_module
from spawnsafe.program.ownership import class_module, frames, is_users_file, module_vars
from spawnsafe.program.reach import ANY_ATTRIBUTE
from spawnsafe.report.outcomes import CARRIED, LEFT_BEHIND
from spawnsafe.state import table
from spawnsafe.state.decisions.later_writes import LaterWrites
from spawnsafe.state.decisions.own_writes import is_written
from spawnsafe.state.decisions.workers_code import Writes, name_of
from spawnsafe.state.forms.builtin import CONTENT, is_cached_property, is_fixed
from spawnsafe.state.table import node_of
from spawnsafe.state.worker.comparison import MISSING, ORDER
from spawnsafe.system import said

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from spawnsafe.report.model import Finding
    from spawnsafe.state.decisions.workers_code import WorkersCode
    from spawnsafe.state.outside.setting import Setting
    from spawnsafe.state.worker.comparison import Comparison, Path

_TITLE = "a worker imports the program afresh, and does not inherit what the parent has"
_PASS_IT = "pass it to the worker as an argument, or set it in a pool's initializer"
_ABSENT = "the worker's code reads it, but only the parent has run the line that defines it"
_CHANGED = "the worker's code reads it, but has the value from its own import, not the parent's"
_SHARED = "each worker makes its own when it imports the module, so nothing is shared with the parent"
_SET_UP_AGAIN = "the worker makes it again, along with something that cannot move, and so lacks this change"
_RUN_ONCE = "the worker's code tests and sets it around a set-up, so it keeps its own and does that set-up"
# The calls that count, or with none any that seems to write; then the reason and the advice.
_SEEDED = (
    ("seed", "manual_seed", "setstate", "set_state"),
    "only the parent has seeded it, and each worker keeps its own so that they draw different numbers",
    "seed it in each worker, as in a pool's initializer or a worker_init_fn",
)
_OPAQUE = (
    (),
    "it cannot be moved, so the worker keeps the one from its own import, without this change",
    "do that in each worker too, as with spawnsafe.in_every_worker(function, ...)",
)
_ANONYMOUS = ((), _SHARED, "use multiprocessing.RawArray or SharedMemory, or map a file")
_MOST_PER_NAME = 200


def warn_of_differences(names: Iterable[Iterable[Path]], code: WorkersCode, *, fix: bool) -> None:
    """In one report. It is given the paths to the differences under each name."""
    comparison, found = code.comparison, {}
    for path in (path for paths in names for path in islice(paths, _MOST_PER_NAME)):
        if path[-1] not in code.judged and _is_read(path, code):
            code.judged.add(path[-1])
            if _is_filled_in(path, code):
                continue
            shown = path[
                : next((at for at, step in enumerate(path) if not _is_attribute(comparison, step)), None)
            ]
            label = ".".join([comparison.label(path[0]), *(key for _, key in shown[1:])])
            if label not in found and _is_programs_doing(path, shown, code, fix):
                found[label] = path, shown
    news = [
        _finding(label, *both, code, fix) for label, both in found.items() if said.is_first(f"global {label}")
    ]
    _warn(news, repaired=fix)


def _is_programs_doing(path: Path, shown: Path, code: WorkersCode, fix: bool) -> bool:
    """Not what an import in the worker makes up for, nor what a library has noted inside its own object."""
    comparison = code.comparison
    is_named = path[0][1] in code.reach.names or code.loads(path[0][1])
    if not is_named and not code.reach.names.isdisjoint(ANY_ATTRIBUTE):
        # Code that could read any name seldom wants one that only an import has set, such as a loop's.
        return _guess([name for name, _ in code.steps(shown) if name], path[0], code)[0]
    node, key = path[-1]
    reference = comparison.rows[node][3].get(key)
    source = (
        comparison.rows[child][2]
        if (child := node_of(reference)) and comparison.rows[child][0] == table.NAMESPACE
        else reference
    )
    if type(source) is tuple and len(source) > 1 and source[0] in code.reach.names:
        return False
    if (
        not fix
        and key not in comparison.own_parts[node]
        and key in table.FORMS[comparison.rows[node][0]].parts(comparison.objects[node])
    ):
        return False
    inner = type(comparison.objects[path[len(shown)][0]]) if len(path) > len(shown) else dict
    if class_module(inner) == "builtins" or is_program_class(inner) or key == CONTENT:
        return True
    is_private = (
        any(name[:1] == "_" for name, _ in code.steps(path[len(shown) :]) if name)
        or class_module(inner) == "_io"
        or comparison.own_parts[node].get(key) is None
    )
    return not is_private or _guess([name for name, _ in code.steps(shown) if name], path[0], code)[0]


def _is_attribute(comparison: Comparison, step: tuple) -> bool:
    """Whether the step is one that the program's own code would spell out."""
    node, key = step
    cls = type(comparison.objects[node])
    is_users = is_program_class(cls) or class_module(cls) in ("argparse", "types", "builtins")
    is_open = comparison.rows[node][0] == table.NAMESPACE or is_users
    return (
        is_open
        and type(key) is str
        and not is_fixed(key)
        and (key[:2] != "__" or comparison.rows[node][0] == table.NAMESPACE)
    )


def _is_read(path: Path, code: WorkersCode) -> bool:
    comparison, names = code.comparison, code.reach.names
    node, key = path[-1]
    reference, own = comparison.rows[node][3].get(key, MISSING), comparison.own_parts[node].get(key)
    if (
        key == ORDER
        or (len(path) == 1 and reference is MISSING)
        or _is_equivalent(comparison, reference, own)
    ):
        return False
    if comparison.module_names.get(node) == "__main__" and not code.loads(key):
        return False  # code that looks at all globals seldom wants this one
    is_dynamic = not names.isdisjoint(ANY_ATTRIBUTE) or any(str(key)[:1] == "_" for _, key in path[1:])
    return is_dynamic or all(step[1] in names for step in path[1:] if _is_attribute(comparison, step))


def _is_equivalent(comparison: Comparison, reference: Any, own: Any) -> bool:
    """Whether the two differ only as any two processes do."""
    if (child := node_of(reference)) is None:
        is_module = type(reference) is tuple and reference[1:] == ("", None)
        is_name = type(own) is type(reference) is str and own.replace("__mp_main__", "__main__") == reference
        return is_name or (is_module and "." in reference[0])
    form, type_name, head, _ = comparison.rows[child]
    if form == table.FUNCTION and type(own) is FunctionType and head != own.__code__:
        return (head.co_name, head.co_firstlineno) == (own.__name__, own.__code__.co_firstlineno)
    is_unseen = form in (table.UNSEEN, table.UNCOMPARED) and not comparison.table.places.get(child)
    return type_name in ("", "builtins.int") or (is_unseen and own is not None)


def _is_filled_in(path: Path, code: WorkersCode) -> bool:
    """Whether it is a cache, or the worker's code sets it for itself."""
    comparison, steps = code.comparison, code.steps(path)
    for node, key in path:
        owner = comparison.objects[node]
        if comparison.rows[node][0] == table.CACHE:
            return True
        if comparison.rows[node][0] == table.FUNCTION and str(key).startswith("<closure"):
            if not is_program_module(owner.__globals__.get("__name__")) and name_of(key) != "registry":
                return True  # the inside of a library's decorator
        if is_cached_property(owner, key):
            return True
    holder, own = comparison.objects[path[-1][0]], comparison.own_parts[path[-1][0]]
    if type(holder) is set and len(own) == len(comparison.rows[path[-1][0]][3]) and CONTENT not in own:
        return True  # its objects are only in another order
    if _holds_resource(comparison, comparison.rows[path[-1][0]][3].get(path[-1][1])) and code.can_make(path):
        return True
    if not is_written(code, path) or LaterWrites(code).by_callers(path):
        return False
    if any(comparison.rows[node_of(comparison.rows[n][3].get(k)) or n][0] == table.HANDLE for n, k in path):
        return any(each.kind == STORE for each in code.writes(path)[:1] if len(each.path) == 1)
    names = [name for name, _ in steps if name]
    for function, _ in code.functions_naming(names):
        actions = actions_of(function) if any(may_write(function, name) for name in names) else []
        for write in Writes(actions).to(steps):
            before = [each for each in actions if each.offset < write.offset]
            is_sure = not any(each.kind == TEST and each.detail > write.offset for each in before)
            if (
                write.kind == CHANGE
                or is_sure
                or any(e.kind == LOAD and e.path[-1] in dict(steps) for e in before)
            ):
                return True
    return False


def _holds_resource(comparison: Comparison, reference: Any) -> bool:
    references = [reference]
    for node in islice(filter(None, map(node_of, references)), 100):
        form, _, _, parts = comparison.rows[node]
        if table.CHANNEL <= form <= table.UNSEEN:
            return True
        references += parts.values() if form != table.NAMESPACE else ()
    return False


def _finding(label: str, path: Path, shown: Path, code: WorkersCode, fix: bool) -> Finding:
    from spawnsafe.report.model import Finding

    comparison = code.comparison
    node, key = shown[-1]
    reference = comparison.rows[node][3].get(key)
    last = comparison.rows.get(node_of(comparison.rows[path[-1][0]][3].get(path[-1][1])) or 0, [None])[0]
    reason = _SHARED if last == table.HANDLE else _CHANGED
    if len(path) == 1 and key not in comparison.own_parts[node]:
        reason = _ABSENT
    if child := node_of(reference):
        type_name = comparison.rows[child][1].removeprefix("builtins.").removeprefix("__main__.")
    else:
        type_name = (
            {2: "tuple", 3: "definition"}[len(reference)]
            if type(reference) is tuple
            else type(reference).__name__
        )
    outcome = LEFT_BEHIND if last is not None and last >= table.CHANNEL and last != table.HANDLE else CARRIED
    names = [name for name, _ in code.steps(path) if name]
    return Finding(label, "global", type_name, reason, _PASS_IT, outcome, **_guess(names, path[0], code)[1])


def _guess(
    names: list[str], slot: tuple[int, str], code: WorkersCode, calls: tuple[str, ...] = ()
) -> tuple[bool, dict]:
    """Whether the source shows a write after the import, and the place of that or of the definition."""
    from spawnsafe.program import assignments, places

    comparison = code.comparison
    home = comparison.module_names.get(slot[0]) or comparison.rows[slot[0]][2][0]
    workers = {(each.co_filename, each.co_firstlineno) for each, _ in code.reach.code.values()}
    is_later, place = assignments.likeliest(names, _files(home, code), workers, calls)
    return is_later, places.fields(place)


def _files(first: str, code: WorkersCode) -> list[str]:
    """Those of the program's modules that the worker has."""
    modules = dict.fromkeys([first, "__main__", *code.comparison.module_names.values()])
    names = (
        module_vars(sys.modules.get(name)) for name in modules if name not in code.comparison.table.libraries
    )
    return [each["__file__"] for each in names if each.get("__file__")]


def warn_of_own(node: int, path: Path, code: WorkersCode) -> None:
    """The worker keeps its own in every mode, so it lacks a seed or a change of the parent's."""
    from spawnsafe.kinds.maps import is_anonymous
    from spawnsafe.program.assignments import ANY_CALL

    form, type_name, _, _ = code.comparison.rows[node]
    names = [name for name, _ in code.steps(path) if name]
    label = ".".join([code.comparison.label(path[0]), *names[1:]])
    is_split = type_name == "mmap.mmap" and is_anonymous(code.comparison.objects[node])
    calls: tuple[str, ...]
    calls, reason, advice = _SEEDED if form == table.RANDOM else _ANONYMOUS if is_split else _OPAQUE
    if code.comparison.table.places.get(node) == {} and form != table.PARTIAL:  # no change to it shows
        calls = ANY_CALL
    if said.is_first(f"own {label}") and ((guess := _guess(names, path[0], code, calls))[0] or is_split):
        _warn_of_loss(label, type_name, reason, advice, guess[1])


def warn_of_set_up(flag: Path, data: list[Path], code: WorkersCode) -> None:
    """A set-up that the worker runs again makes values which the parent may have changed since."""
    for path in data[:_MOST_PER_NAME]:
        is_later, place = _guess([name for name, _ in code.steps(path) if name], path[0], code)
        if is_later and said.is_first(f"set-up {(label := code.comparison.label(path[0]))}"):
            advice = f"put the two under separate flags, in place of {code.steps(flag)[-1][0] or flag[0][1]}"
            _warn_of_loss(label, "value", _SET_UP_AGAIN, advice, place)
            return


def warn_of_flag(flag: Path, code: WorkersCode) -> None:
    """It is taken for a run-once flag, but the parent may have set it so that the step is left out."""
    is_later, place = _guess([name for name, _ in code.steps(flag) if name], flag[0], code)
    if is_later and said.is_first(f"flag {(label := code.comparison.label(flag[0]))}"):
        _warn_of_loss(label, "flag", _RUN_ONCE, _PASS_IT, place)


def _warn_of_loss(label: str, type_name: str, reason: str, advice: str, place: dict) -> None:
    from spawnsafe.report.model import Finding

    _warn([Finding(label, "global", type_name, reason, advice, LEFT_BEHIND, **place)], repaired=False)


def warn_of_setting(
    slot: tuple[int, str], setting: Setting, code: WorkersCode, *, fix: bool, is_whole: bool
) -> None:
    label = code.comparison.label(slot)
    if not (setting.changes_results and _is_set_apart(slot, code) and said.is_first(f"setting {label}")):
        return
    from spawnsafe.program import assignments, places
    from spawnsafe.report.model import Finding

    is_patch = setting.is_patch
    calls = setting.set_by if setting.write else setting.set_by[:1]  # the others make generators of their own
    place = assignments.first_use(calls, _files("__main__", code), stores_only=is_patch)
    has_own = not setting.write and slot[1] in code.comparison.own_parts[slot[0]]
    if (setting.setters or has_own) and not place:
        return  # each import makes the call, and the rest is the library's doing
    reason = f"the parent has {'patched' if is_patch else 'set'} it, and a worker starts without that"
    advice = "do that in each worker too, as with spawnsafe.in_every_worker(function, ...)"
    if setting.read_by and not setting.write:
        _, reason, advice = _SEEDED
    outcome, what = CARRIED if is_whole else LEFT_BEHIND, "patch" if is_patch else "setting"
    kind = "logging" if setting.module == "logging" and not is_patch else what
    _warn([Finding(label, kind, what, reason, advice, outcome, **places.fields(place))], repaired=fix)


def _is_set_apart(slot: tuple[int, str], code: WorkersCode) -> bool:
    """Whether it differs by more than an order, or a cache that a library keeps inside it."""
    comparison = code.comparison
    for path in islice(comparison.differences(slot), _MOST_PER_NAME):
        (node, key), names = path[-1], [name for name, _ in code.steps(path[1:]) if name]
        reference, own = comparison.rows[node][3].get(key, MISSING), comparison.own_parts[node].get(key)
        is_private = any(name[:1] == "_" and name != "_fmt" for name in names) or "enabled" in names
        if key != ORDER and not is_private and not _is_equivalent(comparison, reference, own):
            return True
    return False


def warn_of_hashes(code: WorkersCode) -> None:
    import dis

    function = next(each for each, _ in code.functions_naming(["hash"]) if "hash" in each.co_names)
    offset = next((each.offset for each in dis.get_instructions(function) if each.argval == "hash"), 0)
    line = next(line for start, end, line in function.co_lines() if start <= offset < end)
    reason = "a string's hash differs between this worker and its parent, whose seed cannot be read"
    advice = "start it with `spawnsafe run --fix` or with PYTHONHASHSEED set, or use hashlib or zlib.crc32"
    warn_here(
        "hash()",
        "hash seed",
        "function",
        reason,
        advice,
        False,
        (function.co_filename, line or 0),
        LEFT_BEHIND,
    )


def warn_here(
    path: str,
    kind: str,
    type_name: str,
    reason: str,
    advice: str,
    repaired: bool,
    at: tuple[str, int] | None = None,
    outcome: str = CARRIED,
) -> None:
    """Of something that a line of the program has met: the one given, or the one that is running."""
    from spawnsafe.program.places import Place, fields
    from spawnsafe.report.model import Finding

    lines = [at] if at else [(frame.f_code.co_filename, frame.f_lineno) for frame in frames(sys._getframe())]
    place = next((Place(*each) for each in lines if is_users_file(each[0]) and each[0] != "<string>"), None)
    _warn([Finding(path, kind, type_name, reason, advice, outcome, **fields(place))], repaired=repaired)


def _warn(findings: list[Finding], *, repaired: bool) -> None:
    if findings:
        from spawnsafe.report import publish
        from spawnsafe.report.model import Report

        publish.warn(Report(_TITLE, findings, repaired))
