"""Times a training step of ResNet-18 on one one-thread process, and on several.

The three ways take turns step by step, so that the machine's noise falls on all alike.
"""

import argparse
import os
import statistics
import sys
import time

import numpy as np

import tenon
from compare import print_markdown

WARM_UP, STEPS = 2, 15


def measure(args: argparse.Namespace) -> None:
    from mpi4py import MPI

    comm, rng = MPI.COMM_WORLD, np.random.default_rng(0)

    def assemble() -> None:
        """An idle rank must not spin beside the one that is timed."""
        barrier = comm.Ibarrier()
        while not barrier.Test():
            time.sleep(5e-4)

    model = tenon.load("zoo:resnet18").with_input_shape({"input": ["batch", 3, args.size, args.size]})
    alone = tenon.Trainer(model, threads=1)
    shared = tenon.Trainer(model, threads=1, comm=comm, half_gradients=args.half)
    x = rng.standard_normal((args.batch_size, 3, args.size, args.size), np.float32)
    y = rng.integers(1000, size=args.batch_size)
    own_x, own_y = (np.ascontiguousarray(whole[comm.rank :: comm.size]) for whole in (x, y))
    ways = {
        (1, len(x)): lambda: alone.step(x, y) if comm.rank == 0 else None,
        (comm.size, len(x)): lambda: shared.step(own_x, own_y),
        (comm.size, comm.size * len(x)): lambda: shared.step(x, y),
    }
    times: dict[tuple[int, int], list[float]] = {way: [] for way in ways}
    for _ in range(WARM_UP + STEPS):
        for way, step in ways.items():
            assemble()
            started = time.perf_counter()
            step()
            times[way].append(time.perf_counter() - started)
    lines, speeds = [["ranks", "batch in all", "step", "images/s", "throughput"]], []
    for (ranks, batch), own in times.items():
        seconds = statistics.median(own[WARM_UP:])
        speeds.append(batch / seconds)
        figures = [f"{seconds * 1e3:.0f} ms", f"{speeds[-1]:.1f}", f"{speeds[-1] / speeds[0]:.2f}×"]
        lines.append([str(ranks), str(batch), *figures])
    if comm.rank == 0:
        print_markdown(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/run ranks", description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--half", action="store_true", help="send gradients as bfloat16")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        return measure(args)
    launcher = ["mpirun", "--allow-run-as-root", "-n", str(args.ranks)]
    os.execvp("mpirun", [*launcher, sys.executable, "-m", "mpi4py", __file__, "--worker", *sys.argv[1:]])


if __name__ == "__main__":
    main()
