"""Times a training step of ResNet-18 on one one-thread process, and on several that share its batch."""

import argparse
import statistics
import subprocess
import sys
import time

import numpy as np
from numpy.typing import NDArray

import tenon
from compare import print_markdown

ROUNDS, STEPS = 3, 6


def median_step(args: argparse.Namespace) -> None:
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    model = tenon.load("zoo:resnet18").with_input_shape({"input": ["batch", 3, args.size, args.size]})
    trainer = tenon.Trainer(model, threads=1, comm=comm if comm.size > 1 else None, half_gradients=args.half)
    rng, rows = np.random.default_rng(comm.rank), len(range(comm.rank, args.batch_size, comm.size))
    x: NDArray[np.float32] = rng.standard_normal((rows, 3, args.size, args.size), np.float32)
    y, times = rng.integers(1000, size=rows), []
    for _ in range(2 + STEPS):
        started = time.perf_counter()
        trainer.step(x, y)
        times.append(time.perf_counter() - started)
    if comm.rank == 0:
        print(statistics.median(times[2:]))


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/run ranks", description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--batch-size", type=int, default=32, help="over all ranks")
    parser.add_argument("--half", action="store_true", help="send gradients as bfloat16")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        return median_step(args)
    times: dict[int, list[float]] = {1: [], args.ranks: []}
    for _ in range(ROUNDS):
        for count, own in times.items():
            launcher = ["mpirun", "--allow-run-as-root", "-n", str(count), sys.executable]
            line = [*launcher, __file__, "--worker", *sys.argv[1:]]
            own.append(float(subprocess.run(line, stdout=subprocess.PIPE, check=True).stdout))
    lines = [["ranks", "step", "images/s", "throughput"]]
    for count, own in times.items():
        step, alone = statistics.median(own), statistics.median(times[1])
        lines.append(
            [str(count), f"{step * 1e3:.0f} ms", f"{args.batch_size / step:.1f}", f"{alone / step:.2f}×"]
        )
    print_markdown(lines)


if __name__ == "__main__":
    main()
