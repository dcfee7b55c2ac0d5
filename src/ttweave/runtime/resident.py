"""Results that stay with the executor, so that a later call can take them from there."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from ttweave.canonical_ir.types import Array, Shape
from ttweave.device_ir.program import STORAGES, Port, Spec
from ttweave.errors import CompileError
from ttweave.runtime.pool import Held, Pool


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    """An array on the device. Whatever reads its elements gets a NumPy copy."""

    def __init__(self, pool: Pool, held: Held, spec: Spec | None) -> None:
        self.shape: Shape = held.port.shape
        self.dtype: np.dtype[Any] = held.port.dtype.numpy
        self._pool, self._held, self._form = pool, held, _form(pool, held.port, spec)
        self._is_deleted = False

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    def delete(self) -> None:
        """Frees its memory now. Donating it to a call does the same."""
        self._held, self._is_deleted = self._held._replace(tensor=None), True

    def is_deleted(self) -> bool:
        return self._is_deleted

    def tensor_for(self, pool: Pool, port: Port, spec: Spec | None) -> Any:
        """Its tensor, if a program takes it as it is, and otherwise None."""
        form, tensor = _form(pool, port, spec), self._live().tensor
        return tensor if form and form == self._form else None

    def _live(self) -> Held:
        if self._is_deleted:
            raise CompileError("the array was donated to a call or deleted, and is gone")
        return self._held

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("an array on the device can only be read as a copy")
        with self._pool.lock:
            (array,) = self._pool.download(self._live())
        return array if dtype is None else array.astype(dtype, copy=False)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(each, DeviceArray) for each in options.get("out", ())):
            del options["out"]  # as for JAX's arrays, `x += 1` gives a new one
        arrays = (np.asarray(each) if isinstance(each, DeviceArray) else each for each in inputs)
        return getattr(ufunc, method)(*arrays, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        """It is pickled and copied as a NumPy array."""
        return np.asarray, (np.asarray(self),)

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]

    def __iter__(self) -> Any:
        return iter(np.asarray(self))

    def __len__(self) -> int:
        return len(np.broadcast_to(0, self.shape))

    def item(self) -> Any:
        return np.asarray(self).item()

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item() if spec else np.asarray(self), spec)

    def __repr__(self) -> str:
        return f"DeviceArray({list(self.shape)}, {self.dtype}{', deleted' * self._is_deleted})"


def _form(pool: Pool, port: Port, spec: Spec | None) -> Hashable:
    """None if the tensor may hold what the port's type cannot, which only a download rounds."""
    if spec is None or port.bits or STORAGES[spec.storage].dtype.bits != port.dtype.bits:
        return None
    return pool.executor.place, pool.mesh, port.shape, port.dtype, port.cuts, spec
