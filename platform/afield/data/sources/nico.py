"""NICO (He, Shen and Cui, 2021): photos labelled with their object and its context."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from afield.data.images import find_images
from afield.data.locations import data_folder, make_absolute
from afield.data.photos import Photo, Photos
from afield.errors import InputError, require_known

HOME = "https://nico.thumedialab.com"
SYNONYMS = {"water": "river"}  # NICO's bears are "in water", and its cows "in river"


@dataclass(frozen=True, kw_only=True)
class NICO(Photos):
    """Bear or cow? Trained in forests and rivers, and tested on snow, as in the IFCI paper.

    The folder holds class/context/image, with or without a level such as `animal` above. A context
    is named without its preposition: `on snow` and `on_snow` are both the environment `snow`.
    """

    name = "nico"

    path: str | Path | None = None  # by default, NICO under AFIELD_DATA
    classes: tuple[str, ...] = ("bear", "cow")
    environments: tuple[str, ...] = ("forest", "river", "snow")
    tests: tuple[str, ...] = ("snow",)
    skip_unreadable: bool = True  # The published archives have some.

    def __post_init__(self) -> None:
        make_absolute(self, "path")

    def photos(self) -> Iterator[Photo]:
        root = Path(self.path) if self.path else data_folder("NICO")
        if not root.is_dir():
            raise InputError(
                f"There is no folder {root}. Download NICO from {HOME}, and unpack it as NICO "
                "under AFIELD_DATA, or give the dataset a `path`."
            )
        places = [(path, path.relative_to(root).parts) for path in find_images(root)]
        photos = [
            Photo(path, _context(parts[-2]), parts[-3].lower())
            for path, parts in places
            if len(parts) >= 3
        ]
        for name in self.classes:
            require_known("class of nico", name, {str(photo.label) for photo in photos})
        return (photo for photo in photos if photo.label in self.classes)

    def files(self) -> list[Path]:
        """Without a `path`, each node looks in its own data folder."""
        return super().files() if self.path else []


def _context(folder: str) -> str:
    name = re.sub(r"^(in|on|at) ", "", folder.lower().replace("_", " "))
    return SYNONYMS.get(name, name)
