"""The forms of objects whose state is in compiled code, or is their library's to hand over."""

from __future__ import annotations

import copyreg
import io
import sys
from functools import lru_cache, partial
from types import BuiltinMethodType, MethodDescriptorType, MethodType, ModuleType

from spawnsafe.kinds.iterators import reduce_count
from spawnsafe.program.modules import is_program_class, is_program_module
from spawnsafe.program.namespaces import functions_behind
from spawnsafe.program.ownership import (
    class_attribute,
    class_module,
    class_name,
    defining_class,
    is_compiled,
    mro,
    own_attributes,
)
from spawnsafe.state.forms.builtin import CONTENT, Form, layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from spawnsafe.state.forms.builtin import Parts

HOOKS = ("__reduce_ex__", "__reduce__", "__getstate__", "__getnewargs_ex__", "__getnewargs__", "__setstate__")


def is_a(obj: object, module: str, name: str) -> bool:
    return issubclass(type(obj), getattr(sys.modules.get(module), "__dict__", {}).get(name, ()))


def library_hook(cls: type, name: str) -> Any:
    """The method as it would be without the program's own overrides."""
    return next((vars(b)[name] for b in mro(cls) if name in vars(b) and not is_program_class(b)), None)


class Recipe(Form):
    """An object that is made by a call, as in a pickle."""

    def is_in_place(self, obj: Any) -> bool:
        """One that is known by its identity is given its state again, as its library may hold it too."""
        cls = type(obj)
        if cls in (io.StringIO, io.BytesIO):  # a writer that cannot be seen into may hold it
            return not obj.closed
        is_value = class_attribute(cls, "__hash__") not in (None, object.__hash__) and "__eq__" in vars(
            defining_class(cls, "__hash__")
        )
        return bool(own_attributes(obj)) and not is_value and not any(map(is_compiled, mro(cls)))

    def parts(self, obj: Any) -> Parts:
        function, args, *rest = self.reduce(obj)
        state, items, pairs, setter = (*rest, None, None, None, None)[:4]
        parts: Parts = {"<call>": function, **{f"<{at}>": each for at, each in enumerate(args)}}
        later = {
            "state": state,
            "items": items and list(items),
            "pairs": pairs and list(pairs),
            "setter": setter,
            "grad": obj.grad if is_a(obj, "torch", "Tensor") and obj.is_leaf else None,  # pickle drops it
        }
        parts |= {(name,): each for name, each in later.items() if each is not None}
        return parts | (own_attributes(obj) if is_program_class(type(obj)) else _added_to(obj, state))

    def reduce(self, obj: Any) -> tuple:
        cls = type(obj)
        if cls is tuple:
            return (_tuple, obj) if len(obj) < 64 else (tuple, (list(obj),))
        if cls is float:
            return cls, (repr(obj),)
        if cls in (staticmethod, classmethod):
            return cls, (obj.__func__,)
        if cls is property:
            return cls, (obj.fget, obj.fset, obj.fdel, obj.__doc__)
        if cls is partial:
            return _partial, (obj.func, obj.args, obj.keywords), vars(obj), None, None, _set_attributes
        if cls is MethodType:
            return cls, (obj.__func__, obj.__self__)
        if cls is BuiltinMethodType and not issubclass(type(obj.__self__), (ModuleType, type(None))):
            return _compiled_method, (obj.__self__, obj.__name__)
        made_in_python = (b in (tuple, frozenset) or not is_compiled(b) for b in mro(cls))
        if issubclass(cls, (tuple, frozenset)) and all(made_in_python):
            base: Any = tuple if issubclass(cls, tuple) else frozenset
            contents = (list if base is tuple else set)(base.__iter__(obj))
            return _immutable, (base, cls, contents), own_attributes(obj) or None, None, None, _set_attributes
        if cls in (io.StringIO, io.BytesIO) and obj.closed:
            return _closed, (cls,)
        if reducer := _REDUCERS.get(layout(cls)[0]):
            return reducer(obj)
        if is_a(obj, "numpy", "ndarray") and (owner := _owner_of(obj)) is not None:
            offset = obj.__array_interface__["data"][0] - owner.__array_interface__["data"][0]
            return _view, (cls, owner, obj.shape, obj.dtype, offset, obj.strides, obj.flags.writeable)
        return _ask_library(obj)

    def make(self, head: Any, fixed: Parts) -> Any:
        function, *args = fixed.values()
        return function(*args)

    def write(self, obj: Any, parts: Parts, old: Parts) -> None:
        for item in parts.get(("items",), ()):
            obj.append(item)
        for key, value in parts.get(("pairs",), ()):
            obj[key] = value
        if ("state",) in parts:
            restore = parts.get(("setter",)) or library_hook(type(obj), "__setstate__") or _set_attributes
            # The state may be the object's own dict, which the hook may clear before it reads the state.
            restore(obj, dict(state) if (state := parts["state",]) is own_attributes(obj) else state)
        if ("grad",) in parts:
            obj.grad = parts["grad",]
        _set_attributes(
            obj, {key: value for key, value in parts.items() if type(key) is str and key[0] != "<"}
        )


def _added_to(obj: Any, state: object) -> Parts:
    """The attributes that the program has put on a library's object, and that its hook leaves out."""
    if type(state) is not dict:
        return {}
    attributes = own_attributes(obj)
    cls: Any = type(obj)
    names = (name for name in attributes.keys() - state.keys() if type(name) is str and name[:1] != "_")
    return {name: attributes[name] for name in sorted(names) if name not in _known_to(cls)}


@lru_cache(maxsize=256)
def _known_to(cls: Any) -> set[str]:
    """The attributes that the class has, or that its methods assign."""
    from spawnsafe.program.bytecode import operands

    members = [each for base in mro(cls) for each in vars(base).items()]
    codes = [method.__code__ for _, value in members for method in functions_behind(value)]
    hooks = (each.co_consts for each in codes if each.co_name in HOOKS)
    stored = (operands(each, "STORE_ATTR") for each in codes)
    return set(dict(members)).union(*stored, (each for found in hooks for each in found if type(each) is str))


def _ask_library(obj: Any) -> tuple:
    """The reduce value that spawnsafe's kinds or the object's library give. It raises if there is none."""
    from spawnsafe.kinds.classify import kind_of_global

    cls = type(obj)
    kind, context = kind_of_global(obj)
    if kind and kind.name != "exception":
        return kind.carry(obj, context)  # type: ignore[misc]
    if issubclass(cls, BaseException):
        builtin = next(base for base in mro(cls) if class_module(base) == "builtins")
        links = {name: getattr(obj, name) for name in ("__cause__", "__context__", "__suppress_context__")}
        arguments = builtin, cls, builtin.__reduce__(obj)[1]  # type: ignore[call-arg]
        return _exception, arguments, (vars(obj), links), None, None, _set_attributes
    if (reducer := copyreg.dispatch_table.get(cls)) and not is_program_module(reducer.__module__):
        return reducer(obj)  # type: ignore[return-value]
    reduce = library_hook(cls, "__reduce_ex__")
    if any(name in vars(base) for base in filter(is_program_class, mro(cls)) for name in HOOKS[:-1]):
        if reduce is object.__reduce_ex__ or library_hook(cls, "__reduce__") is not object.__reduce__:
            if library_hook(cls, "__reduce__") is object.__reduce__:
                raise TypeError("only the program's own hook can take it apart")
            return library_hook(cls, "__reduce__")(obj)
    reduction = reduce(obj, 4)
    if type(reduction) is str:
        import pickle

        return pickle.loads, (pickle.dumps(obj),)
    return reduction


def _compiled_method(obj: object, name: str) -> Any:
    """Not what has since been put over it, which may well call it."""
    methods = (vars(base).get(name) for base in mro(type(obj)))
    method = next((each for each in methods if type(each) is MethodDescriptorType), None)
    return method.__get__(obj) if method and not issubclass(type(obj), type) else getattr(obj, name)


def _closed(cls: Any) -> Any:
    (stream := cls()).close()
    return stream


def _tuple(*items: object) -> tuple:
    return items


def _partial(function: Any, args: tuple, keywords: dict) -> Any:
    (made := partial(function)).__setstate__((function, args, keywords, None))  # type: ignore[attr-defined]
    return made


def _immutable(base: Any, cls: type, contents: Any) -> Any:
    return base.__new__(cls, contents)


def _exception(builtin: Any, cls: type, args: tuple) -> BaseException:
    builtin.__init__(error := builtin.__new__(cls, *args), *args)
    return error


def _set_attributes(obj: object, state: Any) -> None:
    attributes, slots = state if type(state) is tuple else (state, None)
    own_attributes(obj).update(attributes or ())
    for name, value in (slots or {}).items():
        object.__setattr__(obj, name, value)


def _owner_of(array: Any) -> Any:
    """The array whose memory this one views."""
    if own_attributes(owner := array) and not is_program_class(type(array)):
        return None  # only its library knows what they mean
    while is_a(owner.base, "numpy", "ndarray"):
        owner = owner.base
    return owner if owner is not array and Buffer.suits(owner) and not array.dtype.hasobject else None


def _view(
    cls: type, owner: Any, shape: tuple, dtype: Any, offset: int, strides: tuple, writable: bool
) -> Any:
    memory = owner.T if owner.flags.f_contiguous else owner
    view = owner.__new__(cls, shape, dtype, memory, offset, strides)
    if not writable:
        view.flags.writeable = False
    return view


def _memory(view: memoryview) -> tuple:
    """A view that follows its owner, if that is raw memory."""
    if not (Buffer.suits(view.obj) and view.c_contiguous and not view.readonly):
        return _ask_library(view)
    import ctypes

    first, base = (ctypes.addressof(ctypes.c_char.from_buffer(each)) for each in (view, view.obj))
    return _memory_view, (view.obj, first - base, view.nbytes, view.format, view.shape)


def _memory_view(owner: Any, start: int, size: int, form: Any, shape: tuple) -> Any:
    return memoryview(owner).cast("B")[start : start + size].cast(form, shape)


def _typed_storage(untyped: Any, dtype: Any) -> Any:
    return sys.modules["torch"].TypedStorage(wrap_storage=untyped, dtype=dtype, _internal=True)


def _module(names: dict) -> ModuleType:
    vars(module := ModuleType(names["__name__"])).update(names)
    return module


_REDUCERS: dict[str, Any] = {
    "builtins.module": lambda module: (_module, (vars(module),)),  # loaded by path, and never registered
    "builtins.memoryview": _memory,
    "itertools.count": reduce_count,  # its own hook warns from Python 3.12
    "torch.storage.TypedStorage": lambda typed: (_typed_storage, (typed._untyped_storage, typed.dtype)),
    "weakref.finalize": lambda finalizer: (object.__new__, (type(finalizer),)),  # one that does nothing
}


class RandomGenerator(Recipe):
    """The worker's own is never compared. It gets a copy only if it has none."""

    @staticmethod
    def suits(obj: object) -> bool:
        numpys = ("Generator", "RandomState", "BitGenerator", "SeedSequence")
        others = (("_random", "Random"), ("torch", "Generator"))
        return any(is_a(obj, *name) for name in (*others, *(("numpy.random", each) for each in numpys)))


class Buffer(Form):
    """Raw memory: a bytearray, a NumPy array or a tensor's storage. In place, so that views follow."""

    @staticmethod
    def suits(obj: Any) -> bool:
        name = layout(type(obj))[0]
        if name == "numpy.ndarray":
            return obj.flags.forc and not obj.dtype.hasobject and _owner_of(obj) is None
        return name in ("builtins.bytearray", "torch.storage.UntypedStorage")

    def head(self, obj: Any) -> Any:
        if class_name(type(obj)) != "ndarray":
            return len(obj)
        return obj.shape, str(obj.dtype), "CF"[not obj.flags.c_contiguous], obj.flags.writeable

    def parts(self, obj: Any) -> Parts:
        return {
            "<class>": type(obj),
            **({"<dtype>": obj.dtype} if hasattr(obj, "flags") else {}),
            CONTENT: obj,
        }

    def content(self, value: Any) -> Any:
        if hasattr(value, "data_ptr"):
            from spawnsafe.kinds.tensors import memory_of

            return memoryview(memory_of(value)).cast("B")
        return memoryview(value.reshape(-1, order="A").view("B") if hasattr(value, "flags") else value)

    def make(self, head: Any, fixed: Parts) -> Any:
        if type(head) is int:
            return fixed["<class>"](head)
        array = fixed["<class>"](head[0], fixed["<dtype>"], order=head[2])
        array.flags.writeable = head[3]
        return array

    def write(self, obj: Any, parts: Parts, old: Parts) -> None:
        if is_locked := hasattr(obj, "flags") and not obj.flags.writeable:
            obj.flags.writeable = True
        self.content(obj)[:] = self.content(parts[CONTENT])
        if is_locked:
            obj.flags.writeable = False
