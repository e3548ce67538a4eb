"""A table source's files, read and checked: environments, target and features."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from afield.data.dataset import OUT_SHARE
from afield.data.tables import checks
from afield.data.tables.cells import as_text, decimal_marks
from afield.data.tables.encoding import Block, Encoder, Values, width_of
from afield.data.tables.features import Feature, decide, why_useless, without_codes
from afield.data.tables.reading import Layout, read_batches
from afield.data.tables.target import Target, in_order, read_target
from afield.errors import InputError
from afield.phrases import quoted

if TYPE_CHECKING:
    from afield.data.sources.table import Table

MOST_ROWS = 5_000_000
MOST_VALUES = 200_000_000  # rows × columns, and rows × inputs
MOST_ENVIRONMENTS = 500
FEWEST_ROWS = round(1 / OUT_SHARE)


@dataclass(frozen=True, eq=False)
class Contents:
    header: tuple[str, ...]
    marks: str  # the decimal marks that the files showed
    environments: tuple[str, ...]
    site: np.ndarray  # [rows]: positions in `environments`
    unit: np.ndarray | None  # [rows]: equal for rows that stay on one side of a split
    target: Target
    features: dict[Feature, Values]
    notes: tuple[str, ...]

    def widths(self) -> dict[Feature, int]:
        return {feature: width_of(feature, values) for feature, values in self.features.items()}

    def encoder(self, rows: np.ndarray) -> Encoder:
        widths = self.widths()
        return Encoder(tuple(Block.fit(f, v[rows], widths[f]) for f, v in self.features.items()))

    @cached_property
    def fingerprint(self) -> str:
        """Of what was read: the same however the files are spelt, and wherever they are."""
        named = [(feature.name, feature.kind) for feature in self.features]
        hashed = hashlib.sha256(repr((named, self.environments, self.target.classes)).encode())
        for values in (self.site, self.unit, self.target.y, *self.features.values()):
            if values is not None:
                hashed.update(pd.util.hash_array(values).tobytes())
        return hashed.hexdigest()[:16]


def contents_of(table: "Table") -> Contents:
    stamps = tuple((path, path.stat().st_mtime_ns, path.stat().st_size) for path in table.files())
    return _read(table, stamps)


def layout_of(table: "Table") -> Layout:
    return Layout(
        columns=table.columns, skip=table.skip, sheet=table.sheet, encoding=table.encoding
    )


@lru_cache(maxsize=4)
def _read(table: "Table", stamps: tuple[tuple[Path, int, int], ...]) -> Contents:
    files = [path for path, _, _ in stamps]
    frame, file_of_row = _join(table, files)
    marks = table.decimal or decimal_marks(frame)
    names = _environment_names(table, frame, files, file_of_row)
    target = read_target(
        without_codes(frame[table.target], table.codes(table.target)),
        marks,
        table.task,
        {value: name for name, value in table.classes},
        typed=files[0].suffix.lower() in (".parquet", ".pq"),
    )
    usable, notes = _usable_rows(names, target, table.target)
    frame, names, target = frame[usable], names[usable], _restricted(target, usable, table.target)
    environments = in_order(names.unique())
    site = names.map({name: at for at, name in enumerate(environments)}).to_numpy(np.int64)

    features: dict[Feature, Values] = {}
    roles = {table.target, *table.environment, *table.drop, table.keep_together}
    for name in (name for name in frame.columns if name not in roles):
        stated = "number" if name in table.numeric else "category" * (name in table.categorical)
        if stated:
            feature = Feature(name, stated, table.codes(name))  # type: ignore[arg-type]
        else:
            feature = decide(frame[name], marks, table.codes(name), table.day_first)
        values = feature.read(frame[name], marks)
        if not stated and (reason := why_useless(feature, values, site)):
            notes.append(f"Column {name!r} {reason}. It is left out.")
        else:
            features[feature] = values
    if not features:
        advice = "Call a column `numeric` or `categorical` to keep it." if notes else ""
        raise InputError(" ".join(["No column is left to predict from.", *notes, advice]).strip())

    unit = _units(frame[table.keep_together]) if table.keep_together else None
    if unit is not None and (units := pd.Series(unit).groupby(site).nunique()).min() < 2:
        raise InputError(
            f"Environment {environments[units.idxmin()]!r} has only one {table.keep_together!r}, "
            "so none can be kept for validation. Merge it with another, or leave it out."
        )
    contents = Contents(tuple(frame.columns), marks, environments, site, unit, target, features, ())
    if len(site) * sum(contents.widths().values()) > MOST_VALUES:
        raise InputError(
            f"With one input for each category, this table has more than the limit of "
            f"{MOST_VALUES:,} values. `drop` some columns, or take a sample of the rows."
        )
    return replace(contents, notes=(*notes, *_check(contents)))


def _join(table: "Table", files: list[Path]) -> tuple[pd.DataFrame, np.ndarray]:
    """Every file's rows, under the first one's header, and the file that each came from."""
    needed = [table.target, *table.environment, *filter(None, [table.keep_together])]
    options = [*table.drop, *table.categorical, *table.numeric, *(n for n, _ in table.missing if n)]
    batches: list[pd.DataFrame] = []
    origins, rows = [], 0
    for number, path in enumerate(files):
        wanted = [n for n in batches[0] if n not in table.drop] if batches else needed + options
        for batch in read_batches(path, layout_of(table), wanted):
            if batches and (extra := [n for n in batch if n not in batches[0]]):
                raise InputError(f"{path.name} has {quoted(extra)}, which {files[0].name} lacks.")
            batches.append(batch)
            origins.append(np.full(len(batch), number))
            rows += len(batch)
            if rows > MOST_ROWS or rows * batch.shape[1] > MOST_VALUES:
                raise InputError(
                    f"{path.name} takes the table past the limit of {MOST_ROWS:,} rows or "
                    f"{MOST_VALUES:,} cells. Train on a sample: predictions have no limit."
                )
        if not len(batches[-1]) and not any(len(o) and o[0] == number for o in origins):
            raise InputError(f"{path.name} has no rows.")
    return pd.concat(batches), np.concatenate(origins)


def _environment_names(
    table: "Table", frame: pd.DataFrame, files: list[Path], file_of_row: np.ndarray
) -> pd.Series:
    """For each row; empty where it is not given."""
    if table.environment:
        parts = [as_text(frame[name]) for name in table.environment]
        if len(parts) == 1:
            return parts[0]
        named = [f"{part.name}=" + part for part in parts]
        given = np.all([part != "" for part in parts], axis=0)
        return named[0].str.cat([part.to_numpy() for part in named[1:]], sep=", ").where(given, "")
    choices = ([p.stem for p in files], [p.parent.name for p in files], [str(p) for p in files])
    stems = next(names for names in choices if len(set(names)) == len(files))
    return pd.Series(np.array(stems, object)[file_of_row], frame.index, dtype="str")


def _usable_rows(names: pd.Series, target: Target, column: str) -> tuple[np.ndarray, list[str]]:
    lacking = {f"no {column!r}": np.isnan(target.y), "no environment": (names == "").to_numpy()}
    notes = [
        f"Left out for having {what}: {rows.sum():,} of {len(rows):,} rows."
        for what, rows in lacking.items()
        if rows.any()
    ]
    usable = ~np.any(list(lacking.values()), axis=0)
    sizes = names[usable].value_counts()
    if len(sizes) > MOST_ENVIRONMENTS:
        raise InputError(
            f"There are {len(sizes):,} environments, and the limit is {MOST_ENVIRONMENTS}. An "
            "environment is a site, a device or a period, with many rows each."
        )
    small = in_order(sizes.index[sizes < FEWEST_ROWS])
    if small:
        notes.append(
            f"Left out as too small to split, with under {FEWEST_ROWS} rows: "
            f"environment{'s' * (len(small) > 1)} {quoted(small)}."
        )
    usable &= ~names.isin(small).to_numpy()
    if not usable.any():
        raise InputError(" ".join(["No rows are left to train on.", *notes]))
    return usable, notes


def _restricted(target: Target, rows: np.ndarray, column: str) -> Target:
    present, numbers = np.unique(target.y[rows], return_inverse=True)
    if len(present) < 2:
        raise InputError(f"The target {column!r} has only one value, so there is nothing to learn.")
    if target.classes is None or target.labels is None:
        return Target(target.y[rows])
    kept = present.astype(int)
    classes, labels = (tuple(names[at] for at in kept) for names in (target.classes, target.labels))
    return Target(numbers, classes, labels)


def _units(cells: pd.Series) -> np.ndarray:
    """A row that names no unit is one by itself."""
    text = as_text(cells)
    return np.where(text == "", -1 - np.arange(len(text)), pd.factorize(text)[0])


def _check(contents: Contents) -> Iterator[str]:
    y, classes, site = contents.target.y, contents.target.classes, contents.site
    columns = {feature.name: values for feature, values in contents.features.items()}
    if classes:
        yield from checks.class_counts(y, site, classes, contents.environments)
        yield from checks.look_alikes("classes", classes)
    yield from checks.look_alikes("environments", contents.environments)
    yield from checks.crowded(columns)
    yield from checks.giveaways(columns, y, regression=classes is None)
    yield from checks.duplicates(columns, y, site)
    if contents.unit is not None:
        spread = int((pd.Series(site).groupby(contents.unit).nunique() > 1).sum())
        if spread:
            yield (
                f"{spread:,} of the units to keep together have rows in several environments, so "
                "a held-out environment is not wholly unseen."
            )
