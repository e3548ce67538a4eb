"""Float32 matrix products at the full width of the processor.

On AMD's processors, PyTorch's default library (MKL) leaves AVX-512 unused. Where that runs at full
width, oneDNN is twice as quick. PyTorch hands float32 products to oneDNN only if they are allowed
to round to bfloat16. But oneDNN takes up that permission only on AMX tiles, so without those the
result is still float32.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

# Multiplications, under which oneDNN's slower start is not repaid. They are counted for one member,
# or a run's rounding would depend on the size of its pack.
TOO_FEW = 2**15


@cache
def worth_rerouting() -> bool:
    """Zen 4 runs AVX-512 at half width, and loses by it. AVX-VNNI tells its successors from it."""
    has = torch.cpu.get_capabilities().get
    return bool(has("avx512_bf16") and has("avx_vnni") and not has("amx_tile"))


def kernel(operation: Any, operands: Sequence[Any]) -> Callable[..., Any]:
    """What to call for this operation, on operands like these."""
    if operation in (torch.ops.aten.mm.default, torch.ops.aten.bmm.default) and worth_rerouting():
        left, right = operands
        large = left.shape[-2:].numel() * right.shape[-1] > TOO_FEW
        if large and left.is_cpu and left.dtype == torch.float32:
            return product
    return operation


def product(left: Tensor, right: Tensor) -> Tensor:
    with all_rerouted():
        return (torch.mm if left.ndim == 2 else torch.bmm)(left, right)


@contextmanager
def all_rerouted() -> Iterator[None]:
    """For work outside a pack, where no product's size depends on other runs."""
    if not worth_rerouting():
        yield
        return
    settings: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, settings.fp32_precision = settings.fp32_precision, "bf16"
    try:
        yield
    finally:
        settings.fp32_precision = before


class Rerouted(TorchDispatchMode):
    """Gives a step that is not traced the same kernels, and so the same bits, as one that is."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return kernel(func, args)(*args, **(kwargs or {}))
