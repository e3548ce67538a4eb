"""A view of any inputs as a few standardised columns, in which to look for a shift."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from afield.data.split import Rows
from afield.training.model import chunks

WIDEST_TABLE = 256  # wider inputs are viewed through their principal components
THUMBNAIL = 16  # pixels a side: enough for colour, lighting and layout
SAMPLE = 8_192  # rows on which things are fitted


class View:
    """Standardised columns: a table's own, or the principal components of anything else."""

    def __init__(self, train: Rows, shape: tuple[int, ...], components: int) -> None:
        self._shape, self._axes = shape, None
        positions = spaced(len(train)).to(train.y.device)
        pieces = positions.split(chunks(train, shape)[0].stop)
        sample = torch.cat([self._flat(train.x(piece)) for piece in pieces]).double()
        if not is_table(shape):
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(0)
                axes = torch.pca_lowrank(sample, min(2 * components, *sample.shape))[2]
            self._axes = axes[:, :components]
            sample = sample @ self._axes
        self._mean, spread = sample.mean(0), sample.std(0, correction=0)
        self.scale = spread.where(spread > 1e-6 * spread.max(), 1.0)

    def __call__(self, rows: Rows) -> Tensor:
        """[rows, columns], on the CPU."""
        return torch.cat([self._columns(rows.x(chunk)) for chunk in chunks(rows, self._shape)])

    def _columns(self, x: Tensor) -> Tensor:
        flat = self._flat(x).double()
        columns = flat if self._axes is None else flat @ self._axes
        return ((columns - self._mean) / self.scale).to(x.dtype)

    def _flat(self, x: Tensor) -> Tensor:
        if x.ndim == 4 and max(x.shape[2:]) > THUMBNAIL:
            x = functional.adaptive_avg_pool2d(x, THUMBNAIL)
        return x.flatten(1).cpu()


def is_table(shape: tuple[int, ...]) -> bool:
    return len(shape) == 1 and shape[0] <= WIDEST_TABLE


def spaced(rows: int, most: int = SAMPLE) -> Tensor:
    return torch.arange(0, rows, math.ceil(rows / most))
