"""Turns the names in a spec into algorithms, datasets and networks."""

import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

from afield import plugins
from afield.data.dataset import Source
from afield.errors import InputError, require_known
from afield.identity import code_digest, digest
from afield.sweeps.spec import build
from afield.training import foreign
from afield.training.algorithm import Algorithm
from afield.training.network import Architecture


@dataclass(frozen=True)
class Method:
    """An algorithm's class, and where it came from."""

    cls: type[Algorithm]
    reference: str  # how a spec would name it
    modules: tuple[ModuleType, ...] = ()  # a user's own, which may offer search spaces
    code: str = ""


def algorithms() -> dict[str, type[Algorithm]]:
    return plugins.named(Algorithm, plugins.installed("algorithms"))


def datasets() -> dict[str, type[Source]]:
    return plugins.named(Source, plugins.installed("datasets"))


def networks() -> dict[str, type[Architecture]]:
    return plugins.named(Architecture, plugins.installed("networks"))


def find_method(name: Any, hparams: Mapping[str, Any] | None = None) -> Method:
    """From a registered name, `file.py`, `file.py:name`, or the class itself.

    `hparams` are the further hyperparameters of a class that has DomainBed's interface.
    """
    if isinstance(name, type):
        method = _from_class(name)
    elif ".py" in str(name):
        method = _from_file(str(name))
    else:
        require_known("algorithm", str(name), algorithms())
        method = Method(algorithms()[name], name)
    if foreign.is_foreign(method.cls):
        adapted = foreign.adapt(method.cls, hparams or {})
        return replace(method, cls=adapted, code=digest(method.code, hparams))
    if hparams is not None:
        raise InputError(f"Give the hyperparameters of {method.cls.name} without `hparams`.")
    return method


def _from_class(cls: Any) -> Method:
    if cls in algorithms().values():
        return Method(cls, cls.name)
    if not (foreign.is_foreign(cls) or (issubclass(cls, Algorithm) and "name" in vars(cls))):
        raise InputError(
            f"{cls.__name__} should derive from afield.Algorithm and have a `name`, or be a module "
            "with DomainBed's `update` and `predict`."
        )
    return Method(cls, cls.__qualname__, (sys.modules[cls.__module__],), code_digest(cls))


def _from_file(reference: str) -> Method:
    file, _, chosen = reference.rpartition(".py")
    path = Path(f"{file}.py").expanduser().resolve()
    module = plugins.import_file(path)
    offered = plugins.named(Algorithm, [module])
    offered |= {name: cls for name, cls in vars(module).items() if foreign.is_foreign(cls)}
    if not chosen and len(offered) != 1:
        raise InputError(
            f"{path} should define one afield.Algorithm with a `name`, or be given as "
            f"{path.name}:NAME. It defines: {', '.join(offered) or 'none'}."
        )
    chosen = chosen.removeprefix(":") or next(iter(offered))
    require_known(f"algorithm in {path.name}", chosen, offered)
    return Method(offered[chosen], f"{path}:{chosen}", (module,), module.__name__)


def find_source(entry: Mapping[str, Any]) -> Source:
    name, options = _name_and_options(entry)
    if isinstance(name, Source):
        return name
    require_known("dataset", str(name), datasets())
    return build(datasets()[name], options, name)


def find_architecture(entry: Mapping[str, Any]) -> Architecture:
    name, options = _name_and_options(entry)
    require_known("network", str(name), networks())
    return build(networks()[name], options, name)


def as_entry(thing: Source | Architecture) -> dict[str, Any]:
    """The entry from which it would be found again."""
    return {"name": thing.name, **asdict(thing)}


def _name_and_options(entry: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    return entry["name"], {key: entry[key] for key in entry if key not in ("name", "label")}
