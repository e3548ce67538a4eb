"""Lists, counts and p-values, as they stand in a sentence."""

from collections.abc import Collection
from itertools import islice


def listed(items: Collection[object], most: int = 8) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, islice(items, most))) + more


def quoted(names: Collection[str], most: int = 8) -> str:
    return listed([repr(name) for name in names], most)


def p_equals(p_value: float) -> str:
    return "p < 0.0001" if p_value < 1e-4 else f"p = {p_value:.2g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
