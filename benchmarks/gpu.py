"""One bundle on a GPU and on the CPU beside it. It needs only the GPU wheels, and no torch."""

import argparse
import time
from pathlib import Path
from statistics import fmean, median

import results
from shotpick import Selector, read_examples

BATCHES = (1, 8, 32, 256)


def microseconds_each(selector: Selector, queries: list[str], size: int) -> int:
    """The median over batches. Each runs once before, since a new shape is captured then."""
    times = []
    for start in range(0, len(queries) - size + 1, size):
        selector.select_many(batch := queries[start : start + size])
        began = time.perf_counter()
        selector.select_many(batch)
        times.append((time.perf_counter() - began) / size)
    return round(1e6 * median(times))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("queries", type=Path, help="a file of at least 256 examples")
    arguments = parser.parse_args()
    queries = [f"{row.input} Thanks." for row in read_examples(arguments.queries)]
    selectors = {
        device: Selector.load(arguments.bundle, device=device) for device in ("cuda", "cpu")
    }
    found = {
        f"{device}, microseconds a query": {n: microseconds_each(own, queries, n) for n in BATCHES}
        for device, own in selectors.items()
    }
    firsts = (
        [s.demonstrations[-1].output for s in own.select_many(queries)]
        for own in selectors.values()
    )
    found["same first answer"] = round(fmean(a == b for a, b in zip(*firsts, strict=True)), 3)
    found["encoder"] = type(selectors["cuda"].model.encoder).__name__
    results.save("gpu", arguments.bundle.name, found)
    print(*(f"{name}: {value}" for name, value in found.items()), sep="\n")


if __name__ == "__main__":
    main()
