"""Programs whose parent has state that a fresh import lacks.

In the templates `$name` is the piece's global, `$root` a way to reach it, `$value` a value, `$it` the place
that holds the value, and `$k` a number: 1 at first, and 2 once changed.
"""

import random
from importlib.util import find_spec
from string import Template
from typing import NamedTuple

from .assembly import HOMES, ROUTES, Piece, assemble

IMPORTS = """\
import argparse, array, bisect, collections, contextvars, datetime, decimal, functools, heapq, io
import operator, pathlib, re, struct, threading
from unittest import mock"""


class Holder(NamedTuple):
    define: str
    get: str
    put: str = "$it = $value"
    attribute: tuple = ()  # the owner and the name, if the place is an attribute
    item: tuple = ()  # the dict and the key, if it is an item


def held_by(define):
    return Holder(define, "$root.value", attribute=("$root", "value"))


def cached(size):
    define = f"@functools.lru_cache({size})\ndef $name(key):\n    return {{key: $value}}"
    return Holder(define, "$root('a')['a']", item=("$root('a')", "a"))


HOLDERS = {
    "global": Holder("$name = $value", "$root", attribute=("$module", "$name")),
    "class attribute": held_by("class $name:\n    value = $value"),
    "function attribute": held_by("def $name(): pass\n$name.value = $value"),
    "thread-local": held_by("$name = threading.local()\n$name.value = $value"),
    "instance": held_by("class Of_$name: pass\n$name = Of_$name()\n$name.value = $value"),
    "slot": held_by("class Of_$name:\n    __slots__ = ('value',)\n$name = Of_$name()\n$name.value = $value"),
    "closure cell": Holder(
        "def make_$name(value):\n    def put(new):\n        nonlocal value\n        value = new\n"
        "    return lambda: value, put\n$name = make_$name($value)",
        "$root[0]()",
        "$root[1]($value)",
        attribute=("$root[0].__closure__[0]", "cell_contents"),
    ),
    "default": Holder(
        "def $name(value=$value):\n    return value", "$root()", "$root.__defaults__ = ($value,)"
    ),
    "keyword default": Holder(
        "def $name(*, value=$value):\n    return value",
        "$root()",
        "$root.__kwdefaults__['value'] = $value",
        item=("$root.__kwdefaults__", "value"),
    ),
    "context variable": Holder(
        "$name = contextvars.ContextVar('$name')\n$name.set($value)", "$root.get()", "$root.set($value)"
    ),
    "unbounded cache": cached(None),
    "bounded cache": cached(8),
    "singledispatch": Holder(
        "@functools.singledispatch\ndef $name(_): pass\n$name.register(int, lambda _, value=$value: value)",
        "$root(0)",
        "$root.register(int, lambda _, value=$value: value)",
    ),
    "nested container": Holder(
        "$name = {'rows': [0, ({'cell': $value},)]}",
        "$root['rows'][1][0]['cell']",
        item=("$root['rows'][1][0]", "cell"),
    ),
}


class Value(NamedTuple):
    make: str
    mutate: str = ""
    through_library: str = ""


VALUES = {
    "int": Value("$k"),
    "float": Value("$k / 3"),
    "text": Value("'ab' * $k"),
    "bytes": Value("bytes($k)"),
    "bool": Value("($k == 2)"),
    "None": Value("[0, None][$k - 1]"),
    "equal number": Value("[1, 1.0][$k - 1]"),
    "tuple": Value("(0, [$k])", "$it[1].append(2)"),
    "frozenset": Value("frozenset(['a', str($k)])"),
    "list": Value("[$k, 5]", "$it.reverse()", "heapq.heappush($it, 0)"),
    "dict": Value("{'a': $k, 'b': 0}", "$it['a'] = $it.pop('a')", "operator.setitem($it, 'c', 2)"),
    "set": Value("{'a', str($k)}", "$it.discard('a')", "operator.ior($it, {'b'})"),
    "deque": Value("collections.deque([$k], 2)", "$it.extend([3, 4])", "bisect.insort($it, 0)"),
    "defaultdict": Value("collections.defaultdict(list, a=[$k])", "$it['b'].append(2)"),
    "OrderedDict": Value("collections.OrderedDict(a=$k, b=0)", "$it.move_to_end('a')"),
    "Counter": Value("collections.Counter(a=$k)", "$it.update('abb')"),
    "bytearray": Value("bytearray([$k, 0])", "$it.append(2)", "io.BytesIO(b'xy').readinto($it)"),
    "array": Value("array.array('i', [$k])", "$it.append(2)", "struct.pack_into('i', $it, 0, 7)"),
    "cycle": Value("support.ring($k)", "$it[1][0] = 2"),
    "namedtuple": Value("support.Pair($k, [])", "$it.right.append(2)"),
    "dataclass": Value("support.Options($k)", "$it.size += 1", "argparse.Namespace.__init__($it, size=2)"),
    "Namespace": Value("argparse.Namespace(size=$k)", "$it.more = 2", "vars($it).update(size=2)"),
    "enum member": Value("support.Colour($k)"),
    "sentinel": Value("support.SENTINELS[$k]"),
    "function": Value("[support.one, support.two][$k - 1]"),
    "lambda": Value("(lambda k=$k: k)", "$it.__defaults__ = (2,)"),
    "partial": Value("functools.partial(dict, k=$k)", "$it.keywords['k'] = 2"),
    "bound method": Value("support.Options($k).double", "$it.__self__.size = 2"),
    "local class": Value("support.local_class($k)", "$it.size = 2"),
    "local instance": Value("support.local_class($k)()", "$it.size = 2"),
    "path": Value("pathlib.PurePosixPath('runs', str($k))"),
    "decimal": Value("decimal.Decimal($k)"),
    "date": Value("datetime.date(2000, 1, $k)"),
    "pattern": Value("re.compile('a' * $k)"),
    "large list": Value("[*range(60_000), $k]", "$it[31_337] = 0", "heapq.heappop($it)"),
    "large buffer": Value(
        "bytearray([$k]) * 1_500_000", "$it[700_001] = 0", "struct.pack_into('i', $it, 700_001, 7)"
    ),
    "numpy array": Value("numpy.full((2, 2), $k)", "$it[1, 0] = 7", "numpy.copyto($it, 2)"),
    "large numpy array": Value("numpy.full(300_000, $k)", "$it[150_001] = 7", "numpy.put($it, 150_001, 7)"),
}
WAYS = "rebinding", "in place", "alias", "setattr", "exec", "library", "drawn", "deleted", "mock"

# What the home defines for the worker, and the expression that reads through it.
REACHES = {
    "name": ("", "$get"),
    "helper": ("def fetch_$name():\n    return $local", "${prefix}fetch_$name()"),
    "method": (
        "class Reader_$name:\n    def read(self):\n        return $local",
        "${prefix}Reader_$name().read()",
    ),
    "getattr": ("", "$by_getattr"),
    "globals": ("def look_up_$name(name):\n    return $by_globals", "${prefix}look_up_$name($computed)"),
}


def fill(template, **words):
    return Template(template).safe_substitute(words)


def change_of(way, holder, value):
    """The parent's statement, or nothing if this way does not suit the holder or the value."""
    if way in ("rebinding", "exec"):
        return holder.put
    if way in ("in place", "alias"):
        return fill(value.mutate, it="$alias" if way == "alias" else "$it")
    if way == "library":
        return value.through_library
    if way == "drawn":
        return "$it"  # fills a cache
    if holder.attribute:
        calls = {"setattr": "setattr({}, {!r}, $value)", "deleted": "delattr({}, {!r})"}
        return calls.get(way, "mock.patch.object({}, {!r}, $value).start()").format(*holder.attribute)
    if holder.item:
        calls = {"deleted": "del {}[{!r}]", "mock": "mock.patch.dict({}, {}=$value).start()"}
        return calls.get(way, "").format(*holder.item)
    return ""


def make_piece(number, home, where, what, way, reach, under_guard):
    holder, value, name, prefix = HOLDERS[where], VALUES[what], f"state_{number}", HOMES[home][1]
    module = prefix.rstrip(".") or "sys.modules[__name__]"
    computed = f"'_'.join(['state', '{number}'])"
    words = {
        "name": name,
        "prefix": prefix,
        "module": module,
        "computed": computed,
        "root": prefix + name,
        "alias": f"{prefix}alias_{number}",
        "local": fill(holder.get, root=name),
        "by_getattr": fill(holder.get, root=f"getattr({module}, {computed})"),
        "by_globals": fill(holder.get, root="globals()[name]"),
    }
    words["it"] = words["get"] = fill(holder.get, **words)
    first = fill(value.make, k="support.draw()" if way == "drawn" else 1)
    definition = [fill(holder.define, value=first, **words), fill(REACHES[reach][0], **words)]
    change = fill(change_of(way, holder, value), value=fill(value.make, k=2), **words)
    found = fill(REACHES[reach][1], **words)
    reading = f"support.describe({found})"
    if way == "alias":
        definition.append(f"alias_{number} = {words['local']}")
        reading += f", {found} is {words['alias']}"
    if way == "exec":
        change = f"exec({change!r}, {'dict(globals(), late=late)' if home == 'late module' else 'globals()'})"
    return Piece(
        f"{number} [{home}, {where}, {what}, {way}, {reach}]",
        home,
        "\n".join(filter(None, definition)),
        change,
        reading,
        under_guard=under_guard,
        variable=name if home == "script" else "",
        may_stop=what.startswith("large") and reach in ("getattr", "globals"),
    )


def choose(seed, count=40):
    """The pieces, the route, and the imports that they need."""
    dice = random.Random(seed)
    route = list(ROUTES)[seed % len(ROUTES)]
    # One computed name may let the worker read anything, which would hide a miss of the other ways.
    reaches = list(REACHES) if seed % 3 == 0 else ["name", "helper", "method"]
    # cloudpickle copies the script's globals by itself, and so breaks or refuses some with or without us.
    homes = [home for home in HOMES if (home, route) != ("script", "cloudpickle")]
    has_numpy = seed % 4 == 1 and find_spec("numpy")
    values = [what for what in VALUES if has_numpy or "numpy" not in what]
    pieces = []
    for number in range(count):
        way = dice.choice(WAYS)
        suitable = [(h, v) for h in HOLDERS for v in values if change_of(way, HOLDERS[h], VALUES[v])]
        home, reach = dice.choice(homes), dice.choice(reaches)
        pieces.append(make_piece(number, home, *dice.choice(suitable), way, reach, dice.random() < 0.5))
    return pieces, route, IMPORTS + ("\nimport numpy" if has_numpy else "")


def compose(seed):
    """The sources by file name, and whether the program may stop with a report."""
    pieces, route, imports = choose(seed)
    return assemble(pieces, route, imports), any(piece.may_stop for piece in pieces)
