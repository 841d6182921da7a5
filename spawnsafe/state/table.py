"""The table in which a parent's values travel, and the file that holds it.

It has a row for each object, by the object's id in the parent. A row's parts are references:

    an atom                   itself
    (id,)                     another row
    (None, value)             a tuple of atoms
    (module, name, check)     what any process finds under that name, with its line or its type
    ...                       whatever the worker has in this place
"""

from __future__ import annotations

import marshal

from spawnsafe.state.forms import builtin, compiled, immovable
from spawnsafe.system import collector

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container
    from typing import Any

    from spawnsafe.system.anonymous import AnonymousFile

    Row = tuple[int, str, Any, dict[Any, Any]]  # the form, the type's name, the head and the parts
    Slot = tuple[int, str]  # a name in the row of a module or a class

FORMS = (
    builtin.Namespace(),
    builtin.Object(),
    builtin.Records(),
    builtin.Function(),
    builtin.Cell(),
    builtin.ContextVariable(),
    builtin.Cache(),
    compiled.Recipe(),
    compiled.RandomGenerator(),
    compiled.Buffer(),
    immovable.MemoryDatabase(),
    immovable.DeviceTensor(),
    builtin.Form(),
    immovable.Channel(),
    immovable.Partial(),
    immovable.Immovable(),
    *[builtin.Form()] * 5,
)
(
    NAMESPACE,
    OBJECT,
    RECORDS,
    FUNCTION,
    CELL,
    CONTEXT,
    CACHE,
    RECIPE,
    RANDOM,
    BUFFER,
    DATABASE,
    DEVICE,  # a tensor that is never read, and goes with the payload if the code there uses it
    UNCOMPARED,  # in explain mode, what fix mode would hand over
    CHANNEL,
    PARTIAL,
    IMMOVABLE,
    UNSEEN,  # not looked into, as no code names it
    ADDRESS,  # a number that points into the parent's memory
    HANDLE,  # shared with the parent, so it is sent with the payload
    UNUSABLE,  # meant to be shared, but cannot be
    WITHHELD,  # large, and not sent unless code that names it is
) = range(len(FORMS))


UNPATCHED = "<unpatched>"  # the check of a name that has since been patched


def publish(file: AnonymousFile, record: dict[str, Any]) -> None:
    """Adds a record. The file starts with the offset of the latest, and each has that of the one before."""
    with file.map() as memory:
        previous = int.from_bytes(memory[:8], "little")
    start = file.append(marshal.dumps((previous, record)))
    with file.map() as memory:
        memory[:8] = start.to_bytes(8, "little")


class Table:
    """A worker's copy of it."""

    def __init__(self, file: AnonymousFile) -> None:
        self.file = file
        self.rows: dict[int, Row] = {}
        self.modules: dict[str, int] = {}
        self.libraries: set[str] = set()  # the modules whose rows hold settings and patches
        self.library_sizes: dict[str, dict[str, int]] = {}
        self.contents: dict[int, Any] = {}  # where each block is in the file; in explain mode, its checksum
        self.notes: dict[int, Any] = {}  # what it takes to make a class or a function, or where a value is
        self.shared_with_library: set[int] = set()
        self.in_settings: set[int] = set()  # the rows that a library's settings lead to
        self.with_payload: set[int] = set()  # the rows whose objects come with the payload
        self.deleted: set[str] = set()  # the names that the program's code may delete
        self.callers: dict[Any, int] = {}  # the parent's running code, and how far each had got
        self.places: dict[int, Any] = {}  # where libraries' immovable objects lead, as far as that shows
        self.options: dict[int, Any] = {}  # what immovable objects were made with, likewise
        self.descriptors: set[int] = set()  # those that the parent had open
        self.hash_of: dict[str, int] = {}  # one string's, to tell whether the parent has another seed
        self.served: dict[Slot, Any] = {}  # references to the values that were withheld at first
        self._latest = 0

    @collector.paused()
    def refresh(self) -> bool:
        """Reads what the parent has added, and says whether there is any record yet."""
        with self.file.map() as memory, memoryview(memory) as view:
            latest = at = int.from_bytes(view[:8], "little")
            records = []
            while at != self._latest and at < len(view):
                at, record = marshal.loads(view[at:])
                records.append(record)
        if at == self._latest != latest:
            for record in reversed(records):
                for name, additions in record.items():
                    getattr(self, name).update(additions)
            while self.served:
                (node, name), reference = self.served.popitem()
                self.rows[node][3][name] = reference
            self._latest = latest
        return bool(self._latest)

    def has_other_seed(self) -> bool:
        return any(hash(text) != value for text, value in self.hash_of.items())

    def content(self, node: int) -> memoryview:
        start, length = self.contents[node]
        # No map is kept, as each holds a descriptor.
        return memoryview(self.file.map())[start : start + length]


def reachable(
    rows: dict[int, Row], notes: dict, references: list[Any], but: Container[int] = ()
) -> list[int]:
    """The rows that these references lead to. The list is used up."""
    found: dict[int, None] = {}
    for node in map(node_of, references):
        if node and node not in found and node not in but and node in rows:
            found[node], note = None, notes.get(node)
            references += [*rows[node][3].values(), *(note[2] if type(note) is tuple else ())]
    return list(found)


def node_of(reference: object) -> int | None:
    return reference[0] if type(reference) is tuple and len(reference) == 1 else None
