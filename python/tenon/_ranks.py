"""MPI's collectives through `mpi4py`, as the native module calls them."""

from __future__ import annotations

import importlib
import time
from typing import Any

from tenon._errors import Error

_PATIENCE = 2e-4


def _mpi() -> Any:
    try:
        return importlib.import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as cause:
        raise Error(
            f"MPI can't be loaded, so each process would train a copy of its own ({cause})\n"
            "  help: install it with `pip install 'tenon-ml[mpi]'`, or start one process"
        ) from cause


class Ranks:
    """Its methods get views of native memory, which they must not keep."""

    def __init__(self, comm: Any) -> None:
        self._mpi = mpi = _mpi()
        if not isinstance(comm, mpi.Intracomm):
            raise Error(f"`comm` is of type {type(comm).__name__}\n  help: give mpi4py's `MPI.COMM_WORLD`")
        if mpi.Query_thread() < mpi.THREAD_SERIALIZED:
            raise Error("this MPI takes calls from its main thread only\n  help: leave `mpi4py.rc` as it is")
        self._comm = comm
        self.place = comm.Get_rank(), comm.Get_size(), mpi.Get_processor_name()

    def broadcast(self, _: memoryview, data: memoryview) -> None:
        self._comm.Bcast([data, self._mpi.BYTE])

    def gather(self, own: memoryview, whole: memoryview) -> None:
        self._comm.Allgather([own, self._mpi.BYTE], [whole, self._mpi.BYTE])

    def exchange(self, parts: memoryview, received: memoryview) -> None:
        self._assembled().Alltoall([parts, self._mpi.BYTE], [received, self._mpi.BYTE])

    def sum(self, own: memoryview, total: memoryview) -> None:
        self._assembled().Allreduce([own, self._mpi.FLOAT], [total, self._mpi.FLOAT])

    def _assembled(self) -> Any:
        """Once every rank has come. MPI spins while it waits, on a core that the backward pass needs."""
        barrier = self._comm.Ibarrier()
        while not barrier.Test():
            time.sleep(_PATIENCE)
        return self._comm


def world() -> Ranks:
    return Ranks(_mpi().COMM_WORLD)


def rank_options(comm: object, half_gradients: bool) -> dict[str, object]:
    """The two arguments as the native module takes them."""
    return {"comm": None if comm is None else Ranks(comm), "half_gradients": half_gradients}
