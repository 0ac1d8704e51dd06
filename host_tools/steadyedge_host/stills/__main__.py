"""`python -m steadyedge_host.stills`: prints benchmarks of `deblur` as Markdown tables."""

from pathlib import Path
from typing import Literal

from cyclopts import run

from steadyedge_host.stills import bm3d_baseline
from steadyedge_host.stills.benchmarks import BENCHMARKS

BenchmarkName = Literal["paper", "bursts", "triplets", "captured", "speed", "scaling"]


def run_benchmarks(
    *names: BenchmarkName, data: Path = Path("../shared/data"), cache: Path | None = None
) -> None:
    """Benchmark deblurring.

    Args:
        names: The tables to print. Default: all except `scaling`.
        data: The directory of public test data.
        cache: A directory that caches BM3D results between runs.
    """
    if not (data / "stills").is_dir():
        raise SystemExit(f"{data}: has no `stills` subdirectory. Set --data to the test data directory.")
    if not bm3d_baseline.is_installed():
        print("BM3D is not installed, so its columns are omitted.\n")
    for name in names or ("paper", "bursts", "triplets", "captured", "speed"):
        benchmark = BENCHMARKS[name]
        print(f"{benchmark.__doc__}\n")
        for index, row in enumerate(benchmark(data, cache)):
            if not index:
                print(f"| {' | '.join(row)} |\n{'|---' * len(row)}|")
            cells = (f"{value:.2f}" if isinstance(value, float) else str(value) for value in row.values())
            print(f"| {' | '.join(cells)} |", flush=True)
        print()


if __name__ == "__main__":
    run(run_benchmarks)
