"""Stable names and seeds for things, derived from what they are."""

import dis
import hashlib
import inspect
import json
from collections.abc import Iterator
from dataclasses import asdict
from types import CodeType
from typing import Any

_MADE = ("__module__", "__doc__", "__firstlineno__", "__slotnames__")  # by Python, for a class


def digest(*parts: Any) -> str:
    """Sixteen hex digits, the same on every machine, for JSON values and dataclasses of them."""
    text = json.dumps(parts, sort_keys=True, default=lambda o: [type(o).__name__, asdict(o)])
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def derive_seed(*parts: Any) -> int:
    """A 32-bit seed for one purpose, unrelated to the seed for any other."""
    return int(digest(*parts)[:8], 16)


def code_digest(cls: type) -> str:
    """Changes with a class's code, and with the helpers and constants of its module that it uses.

    It reads bytecode, since a notebook keeps no source for a class.
    """
    seen: set[int] = set()

    def facts(thing: Any, scope: dict[str, Any]) -> Iterator[object]:
        if isinstance(thing, int | float | str | None):
            yield thing
        elif isinstance(thing, tuple | frozenset):
            for item in thing if isinstance(thing, tuple) else sorted(thing, key=repr):
                yield from facts(item, scope)
        elif isinstance(thing, CodeType):
            yield thing.co_code.hex(), thing.co_names
            reads = [op.argval for op in dis.get_instructions(thing) if op.opname == "LOAD_GLOBAL"]
            yield from facts((*thing.co_consts, *map(scope.get, reads)), scope)
        elif isinstance(thing, property):
            yield from facts(thing.fget, scope)
        elif getattr(thing, "__module__", None) == cls.__module__ and id(thing) not in seen:
            seen.add(id(thing))
            if isinstance(thing, type):
                members = [member for name, member in vars(thing).items() if name not in _MADE]
                yield from facts((*thing.__bases__, *members), scope)
            elif inspect.isfunction(function := inspect.unwrap(thing)):
                enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
                parts = (function.__code__, function.__defaults__, *enclosed)
                yield from facts(parts, function.__globals__)

    return digest(list(facts(cls, {})))
