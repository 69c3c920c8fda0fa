"""Classes and functions that no module holds, such as those of a script or a notebook."""

import hashlib
import io
import pickle
import sys
from functools import cached_property
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple, TypeVar

import cloudpickle
from numba.extending import is_jitted

#: What differs between two processes that define the same class.
_INCIDENTAL = {"__doc__", "__firstlineno__", "__slotnames__", "__dict__", "__weakref__"}
_INCIDENTAL |= {"_abc_impl", "__annotations__", "__annotate_func__", "__annotations_cache__"}


class Sent(NamedTuple):
    """An object that travels by value, and the `modules` that it needs."""

    pickled: bytes
    digest: str
    modules: set[str]

    @classmethod
    def of(cls, value: Any) -> "Sent":
        try:
            pickled = dumps(value)
        except (TypeError, pickle.PicklingError) as error:
            raise ValueError(
                f"{value!r} cannot be sent to the workers: {error}. Move it into a module, and "
                "name it as 'module:name'"
            ) from error
        pickler = _Reproducible(content := io.BytesIO())
        pickler.dump(value)
        return cls(pickled, hashlib.sha256(content.getvalue()).hexdigest(), pickler.modules)


def dumps(value: Any) -> bytes:
    _Pickler(content := io.BytesIO()).dump(value)
    return content.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle's, with two things that it refuses in ordinary classes."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, cached_property):  # In Python 3.11 it holds a lock.
            return cached_property, (value.func,), {"attrname": value.attrname}
        try:
            return super().reducer_override(value)
        except NameError:  # Python 3.14 evaluates an annotation only now. The worker needs none.
            bare = FunctionType(value.__code__, value.__globals__, closure=value.__closure__)
            bare.__defaults__, bare.__kwdefaults__ = value.__defaults__, value.__kwdefaults__
            vars(bare).update(vars(value))
            return super().reducer_override(bare)


class _Reproducible(_Pickler):
    """Pickles the same code and data to the same bytes in any process. They are never loaded."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: set[str] = set()

    def persistent_id(self, value: Any) -> Any:
        if type(value) is str:  # Pickle tells equal strings apart unless they are one object.
            is_script = value == getattr(sys.modules["__main__"], "__file__", None)
            return "" if is_script else sys.intern(value)
        if isinstance(value, CodeType):  # Neither its cell nor its line matters.
            return value.replace(co_filename="", co_firstlineno=1, co_linetable=b"")
        if type(value) in (set, frozenset):  # Their order follows the process's hashes.
            return sorted(value, key=repr)
        if isinstance(value, TypeVar):  # This and the next would be given a random id.
            return value.__name__
        if is_jitted(value):
            return value.py_func, value.targetoptions
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
        return None

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if reduced is NotImplemented:
            if isinstance(value, type | FunctionType):
                self.modules.add(value.__module__)
        elif isinstance(value, type) and value.__module__ != "builtins":
            # cloudpickle would give the class a random id.
            attributes = {k: v for k, v in vars(value).items() if k not in _INCIDENTAL}
            return tuple, ((value.__name__, type(value), value.__bases__),), attributes
        return reduced
