"""Fine-tunes MiniLM on Debian's `fortunes` with `tenon train`, and by the same recipe in PyTorch."""

import argparse
import csv
import json
import random
import resource
import tempfile
from pathlib import Path

from compare import HERE, KEEP_FREED_MEMORY, print_markdown
from finetune import run

MODEL = "hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
CATEGORIES = ["computers", "politics", "science", "work"]

# For each category.
PARTS = ["train"] * 180 + ["val"] * 20 + ["test"] * 400


def write_table(fortunes: Path, path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "label", "split"])
        for category in CATEGORIES:
            entries = (fortunes / category).read_text(encoding="utf-8", errors="replace").split("\n%\n")
            texts = sorted({" ".join(entry.split()) for entry in entries} - {""})
            random.Random(0).shuffle(texts)
            writer.writerows((text, category, part) for text, part in zip(texts, PARTS, strict=False))


def timed(command: list[object], environment: dict[str, str]) -> tuple[list[str], str]:
    """The wall and CPU time of a command, and what it prints."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    seconds, printed = run(command, environment)
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return [f"{seconds:.0f} s", f"{cpu:.0f} s"], printed


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/run text", description=__doc__)
    parser.add_argument("--fortunes", type=Path, default=Path("/usr/share/games/fortunes"))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if not (args.fortunes / CATEGORIES[0]).is_file():
        parser.error(f"{args.fortunes} has no fortunes; `apt-get install fortunes` brings them")
    with tempfile.TemporaryDirectory() as scratch:
        table, onnx, weights = (Path(scratch, name) for name in ("fortunes.csv", "out.onnx", "out.pt"))
        write_table(args.fortunes, table)
        flags = ["--data", table, "--threads", args.threads, "--json"]
        own, printed = timed(["-m", "tenon", "train", MODEL, "--out", onnx, "--seed", args.seed, *flags], {})
        plan = json.loads(printed)["plan"]
        recipe = {name: plan[name] for name in ("epochs", "batch_size", "lr")} | {"seed": args.seed}
        twin: list[object] = [HERE / "text_pytorch.py", table, weights, args.threads]
        peer, _ = timed([*twin, json.dumps(recipe)], KEEP_FREED_MEMORY)
        lines = [["engine", "whole command", "CPU time", "top-1 on the test part"]]
        for engine, times, score in [
            ("tenon", own, ["-m", "tenon", "eval", onnx, *flags]),
            ("pytorch", peer, twin),
        ]:
            lines.append([engine, *times, f"{json.loads(run(score, {})[1])['top1']:.1%}"])
    print(recipe)
    print_markdown(lines)


if __name__ == "__main__":
    main()
