"""The one table of what samebits changes in Python modules, and how each change is undone.

A row names its target as "module:attribute" or "module:Class.attribute". A module that has not
been imported is patched when it is. Applying and restoring may both be repeated, so that either
can finish what Ctrl-C interrupted.
"""

import dataclasses
import enum
import functools
import gc
import importlib
import inspect
import pkgutil
import sys
import types
from collections.abc import Callable, Iterable
from importlib.machinery import PathFinder
from typing import Any, TypeVar

import torch

from samebits.dispatch.heap import instances
from samebits.dispatch.patches.imports import ImportWatcher
from samebits.primitives import cpu

F = TypeVar("F", bound=Callable[..., Any])
Version = tuple[int, int]

_RUNNING = tuple(int(part) for part in torch.__version__.split(".")[:2])


class Scope(enum.IntEnum):
    """When a row is in force. If several scopes patch one function, the last is called first."""

    ENABLED = enum.auto()
    SHRUNKEN = enum.auto()  # and a storage has been shrunk under its tensors
    WATCHING = enum.auto()  # a command follows the ops
    RECORDING = enum.auto()  # and hashes their results


class MissingTarget(RuntimeError):
    def __init__(self, row: "Row") -> None:
        name = row.target.replace(":", ".")
        super().__init__(f"it has no {name}, which has to be replaced. {row.reason}")


@dataclasses.dataclass(eq=False)
class Row:
    target: str
    reason: str
    _: dataclasses.KW_ONLY
    since: Version = (0, 0)
    """The first version of PyTorch that has the target."""
    before: Version = (sys.maxsize, 0)
    """The first that no longer has it."""
    needed_since: Version = (0, 0)
    needed_before: Version = (sys.maxsize, 0)
    """Outside these versions the target may exist, but does by itself what the row does."""
    scope: Scope = Scope.ENABLED

    @property
    def module(self) -> str:
        return self.target.partition(":")[0]

    @property
    def has_target(self) -> bool:
        return self.since <= _RUNNING < self.before

    @property
    def is_needed(self) -> bool:
        return self.needed_since <= _RUNNING < self.needed_before

    def locate(self) -> tuple[Any, str]:
        """The object that has the attribute, and the attribute's name."""
        *path, name = self.target.partition(":")[2].split(".")
        try:
            owner = functools.reduce(getattr, path, sys.modules[self.module])
            getattr(owner, name)
        except AttributeError:
            raise MissingTarget(self) from None
        return owner, name

    def apply(self) -> None:
        raise NotImplementedError

    def restore(self) -> None:
        raise NotImplementedError


@dataclasses.dataclass(eq=False)
class Patch(Row):
    """Calls of the target become `replacement(target, *args, **kwargs)`."""

    replacement: Callable[..., Any]
    is_still_needed: Callable[[], object] = bool
    """While this is true, the patch outlasts its scope."""
    is_optional: bool = False
    """Whether the target is in a library of which a version without it may run unpatched."""

    def apply(self) -> None:
        try:
            _attributes.setdefault(self.target, _Attribute(*self.locate())).add(self)
        except MissingTarget:
            if not self.is_optional:
                raise

    def restore(self) -> None:
        if self.target in _attributes and not self.is_still_needed():
            _attributes[self.target].remove(self)


@dataclasses.dataclass(eq=False)
class Setting(Row):
    """State that samebits holds fixed. Both functions get the object that has the target."""

    hold: Callable[[Any], Any]
    """Sets our value, and returns the program's."""
    release: Callable[[Any, Any], object]
    wanted: Any = None
    """The program's value, which it gets back."""
    _is_held: bool = False

    def apply(self) -> None:
        if not self._is_held:
            self.wanted, self._is_held = self.hold(self.locate()[0]), True

    def restore(self) -> None:
        if self._is_held:
            self.release(self.locate()[0], self.wanted)
            self._is_held = False


@dataclasses.dataclass(eq=False)
class Revision(Row):
    """Calls of a built-in function give `revise(result, *args, **kwargs)`.

    The target is not replaced. So names that were imported before `enable()` follow the switch, and
    TorchScript and Dynamo, which know it by its identity, still recognise it.
    """

    revise: Callable[..., Any]
    function: str = ""
    """A native function of numbers. A result that is its correctly rounded value is not revised."""
    _native: Any = None  # the module that holds the row, since another may be selected meanwhile

    @functools.cached_property
    def built_in(self) -> Any:
        """The target, even if a library's wrapper or a test's mock has taken its name."""
        found = getattr(*self.locate())
        if self._is_target(found):
            return found
        return next(filter(self._is_target, self._candidates()), None)

    def _is_target(self, x: Any) -> bool:
        is_built_in = type(x) is types.BuiltinFunctionType
        return is_built_in and f"{x.__module__}:{x.__name__}" == self.target

    def _candidates(self) -> Iterable[Any]:
        return instances(types.BuiltinFunctionType)

    def apply(self) -> None:
        if self.built_in is not None:  # otherwise nothing holds it, or can call it
            self._native = self._native or cpu.native
            self._install(self.revise)

    def restore(self) -> None:
        if self._native:
            self._install(None)
            self._native = None

    def unrevised(self, *args: Any, **kwargs: Any) -> Any:
        return (self._native or cpu.native).unrevised(self.built_in)(*args, **kwargs)

    def _install(self, revise: Callable[..., Any] | None) -> None:
        self._native.revise_calls(self.built_in, revise, self.function)


class ClassRevision(Revision):
    """The same for the making of a built-in class's instances, and of its subclasses'."""

    def _is_target(self, x: Any) -> bool:
        return isinstance(x, type) and f"{x.__module__}:{x.__name__}" == self.target

    def _candidates(self) -> Iterable[Any]:
        return object.__subclasses__()

    def _install(self, revise: Callable[..., Any] | None) -> None:
        self._native.revise_instances(self.built_in, revise)


class PowerRevision(Revision):
    """The same for `**` and `pow` on a type of number, whose `__pow__` is the target."""

    @functools.cached_property
    def built_in(self) -> Any:
        return self.locate()[0]

    def _install(self, revise: Callable[..., Any] | None) -> None:
        self._native.revise_powers(self.built_in, revise)


@dataclasses.dataclass(eq=False)
class Redirection(Row):
    """As a `Patch`, for a function in Python that programs may import by name before `enable()`.

    It keeps its identity, and gets other code.
    """

    replacement: Callable[..., Any]
    scripted: Callable[..., Any] | None = None
    """What TorchScript compiles in its place."""
    _function: Any = None
    _copy: Any = None

    def _find(self) -> Any:
        """The module's own function. A library that has replaced it may still hold and call it."""
        module, name = self.locate()
        found = inspect.unwrap(getattr(module, name))
        if getattr(found, "__globals__", None) is vars(module):
            return found
        functions = (x for x in gc.get_referrers(vars(module)) if inspect.isfunction(x))
        return next((f for f in functions if f.__qualname__ == name and f is not self._copy), None)

    def apply(self) -> None:
        if self._function is None:
            found = self._find()
            if found is None:  # nobody can call it
                return
            self._copy = types.FunctionType(found.__code__, found.__globals__)
            self._copy.__defaults__ = found.__defaults__
            self._copy.__kwdefaults__ = found.__kwdefaults__
            self._copy.__annotations__ = found.__annotations__
            self._function = found
        function, call = self._function, functools.partial(self.replacement, self._copy)
        function.__prepare_scriptable__ = lambda: self.scripted or self._copy
        function.__wrapped__ = self._copy  # for its signature and its source
        function.__kwdefaults__ = (self._copy.__kwdefaults__ or {}) | {"_target": call}
        function.__code__ = _redirected.__code__

    def restore(self) -> None:
        if function := self._function:
            function.__code__ = self._copy.__code__
            function.__kwdefaults__ = self._copy.__kwdefaults__
            for name in "__wrapped__", "__prepare_scriptable__":
                vars(function).pop(name, None)
            self._function = None


def _redirected(*args: Any, _target: Any, **kwargs: Any) -> Any:
    """This code runs among another module's globals, so its target is an argument's default."""
    return _target(*args, **kwargs)


def _call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _around(
    outer: Callable[..., Any],
    inner: Callable[..., Any],
    function: Any,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    return outer(functools.partial(inner, function), *args, **kwargs)


class _Attribute:
    """A function for which we put in one wrapper, however many scopes patch it."""

    def __init__(self, owner: Any, name: str) -> None:
        self._owner, self._name = owner, name
        self._patches: list[Patch] = []
        self._replacement: Callable[..., Any] = _call
        self._wrapper: Any = None
        self._entry: Any = None  # what the owner's own dict held, such as a `staticmethod`

    def add(self, patch: Patch) -> None:
        owner, name = self._owner, self._name
        found = getattr(owner, name)
        if found is not self._wrapper and not self._patches:
            self._entry = vars(owner).get(name)
            # The same wrapper serves again, for the sake of modules that imported it by name.
            if self._wrapper is None or self._wrapper.__wrapped__ is not found:
                self._wrapper = self._wrap(found)
            setattr(owner, name, self._wrapper)
        self._use(sorted({*self._patches, patch}, key=lambda row: row.scope))

    def remove(self, patch: Patch) -> None:
        self._use([row for row in self._patches if row is not patch])
        owner, name = self._owner, self._name
        # If another library has patched on top, ours stays below theirs and only passes calls on.
        if not self._patches and vars(owner).get(name) is self._wrapper:
            if self._entry is None:
                delattr(owner, name)
            else:
                setattr(owner, name, self._entry)

    def _use(self, patches: list[Patch]) -> None:
        first, *others = [row.replacement for row in patches] or [_call]
        for outer in others:
            first = functools.partial(_around, outer, first)
        self._patches, self._replacement = patches, first

    def _wrap(self, function: Any) -> Any:
        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_dynamo_compiling():  # it builds a graph, whose ops run later
                return function(*args, **kwargs)
            # An older wrapper is in force only if a library has put it back over the newest.
            if wrapper is self._wrapper or wrapper is getattr(self._owner, self._name):
                return self._replacement(function, *args, **kwargs)
            return function(*args, **kwargs)

        if isinstance(self._owner, type):  # pickle finds a method by these, also an inherited one
            wrapper.__module__ = self._owner.__module__
            wrapper.__qualname__ = f"{self._owner.__qualname__}.{self._name}"
        return wrapper


def original(function: Any) -> Any:
    """What one of our wrappers stands for. Anything else stands for itself."""
    code = getattr(function, "__code__", None)
    is_wrapper = code is not None and code in _Attribute._wrap.__code__.co_consts
    return function.__wrapped__ if is_wrapper else function


ROWS: dict[tuple[str, Scope], Row] = {}
_attributes: dict[str, _Attribute] = {}
_watchers: dict[tuple[str, Scope], ImportWatcher] = {}

R = TypeVar("R", bound=Row)


def add(row: R) -> R:
    if ROWS.setdefault((row.target, row.scope), row) is not row:
        raise AssertionError(f"{row.target} is patched twice")
    return row


def patch(*targets: str, reason: str, **options: Any) -> Callable[[F], F]:
    """Declares a function as the replacement of these targets, each of which it gets first."""

    def declare(replacement: F) -> F:
        for target in targets:
            add(Patch(target, reason, replacement, **options))
        return replacement

    return declare


def switch_off(setter: str, getter: str, *, reason: str) -> None:
    """Declares a flag that is held False. `setter` is a target, and `getter` its neighbour."""
    name = setter.partition(":")[2]

    def hold(module: Any) -> bool:
        wanted = getattr(module, getter)()
        try:
            getattr(module, name)(False)
        except KeyboardInterrupt:  # nobody else knows the program's value yet
            getattr(module, name)(wanted)
            raise
        return wanted

    add(Setting(setter, reason, hold, lambda module, flag: getattr(module, name)(flag)))


@functools.cache
def _declare_all() -> None:
    package = sys.modules[__name__.rpartition(".")[0]]
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)


def rows(scope: Scope) -> list[Row]:
    """Those for the PyTorch that is running."""
    _declare_all()
    return [r for r in ROWS.values() if r.scope is scope and r.has_target and r.is_needed]


@functools.cache
def _is_missing(module: str) -> bool:
    """Whether PyTorch lacks a module. `find_spec` would import the packages above it."""
    top, *parts = module.split(".")
    path: Any = torch.__path__
    for part in parts if top == "torch" else ():
        spec = PathFinder.find_spec(part, path or [])
        if spec is None:
            return True
        path = spec.submodule_search_locations
    return False


def _apply_on_import(scope: Scope, module: str, _: object) -> None:
    try:
        for row in rows(scope):
            if row.module == module:
                row.apply()
    except MissingTarget as error:
        raise RuntimeError(f"samebits cannot hook into {module}: {error}") from None


def apply(scope: Scope) -> None:
    """Raises `MissingTarget` for a row that this PyTorch should have, and has not."""
    for row in rows(scope):
        if row.module in sys.modules:
            row.apply()
        elif _is_missing(row.module):
            raise MissingTarget(row)
        else:
            on_import = functools.partial(_apply_on_import, scope, row.module)
            watcher = _watchers.setdefault(
                (row.module, scope), ImportWatcher(row.module, on_import)
            )
            if watcher not in sys.meta_path:
                sys.meta_path.insert(0, watcher)


def restore(scope: Scope) -> None:
    for (_, own_scope), watcher in _watchers.items():
        if own_scope is scope and watcher in sys.meta_path:
            sys.meta_path.remove(watcher)
    for row in reversed(rows(scope)):
        row.restore()
