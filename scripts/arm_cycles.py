"""Estimates kernels' times on ARM boards from their machine code: scripts/arm-check scripts/arm_cycles.py

Needs Debian's llvm-22, or another llvm-mca named by $LLVM_MCA. The estimates count the inner
loops with every load hitting the cache, so a board will be somewhat slower.
"""

import os
import re
import subprocess
from collections.abc import Callable

import numba
import numpy as np

from steadyedge.tracking import lucas_kanade
from steadyedge.warp.cpu.run_table import RUN_LENGTH_PX
from steadyedge.warp.cpu.shuffle_kernel import RUNS_PER_BATCH
from steadyedge.warp.cpu.simd_kernel import warp_bands
from steadyedge.warp.warper import Warper
from steadyedge_bridge.records import Frame

# LLVM schedules the A72, A76 and A78 all as an A57. The Neoverse N1 is the A76's server version, and has a
# model of its own, which also approximates the newer A78.
BOARDS = (
    ("Pi 4, Cortex-A72", "cortex-a72", 1.8e9),
    ("Pi 5, Cortex-A76", "neoverse-n1", 2.4e9),
    ("Orin Nano, Cortex-A78AE", "neoverse-n1", 1.5e9),
)
LLVM_MCA = os.environ.get("LLVM_MCA", "llvm-mca-22")
ITERATION_COUNT = 200
EXTRACTION_COUNT, COMPARISON_COUNT = 1030, 1440
"""Template extractions and comparisons per frame of the `running` clip, nearly independent of frame size."""
ITERATIONS_PER_WINDOW = 2 * (14 + 4)
"""Two strips of 14 rows, plus the equivalent of four rows for each strip's set-up and reduction."""


def compile_to_assembly(kernel: Callable[..., object], *arguments: object) -> str:
    # Recompile `kernel`, because numba cannot inspect the assembly of a cached kernel.
    uncached_kernel = numba.jit(**kernel.targetoptions)(kernel.py_func)
    uncached_kernel.compile(tuple(map(numba.typeof, arguments)) or kernel.signatures[0])
    return uncached_kernel.inspect_asm(uncached_kernel.signatures[0])


def find_shortest_loop(assembly: str, instruction: str, count: int) -> str:
    loops = [match[2] for match in re.finditer(r"^(?=(\.LBB\w+):(.*?\s\1)$)", assembly, re.M | re.S)]
    return min((loop for loop in loops if loop.count(f"\t{instruction}\t") == count), key=len)


def estimate_cycles(loop: str, cpu_name: str) -> float:
    command = [LLVM_MCA, "-mtriple=aarch64", f"-mcpu={cpu_name}", f"-iterations={ITERATION_COUNT}"]
    report = subprocess.run(command, input=loop, capture_output=True, text=True, check=True).stdout
    return int(re.findall(r"Total Cycles:\s+(\d+)", report)[0]) / ITERATION_COUNT


def main() -> None:
    plane, window = np.zeros((64, 64), np.uint8), np.zeros(1, np.float32)
    Warper().warp_frame(
        Frame(plane, plane[:32, :32], plane[:32, :32], 0), np.zeros((3, 3, 2), "f4"), 32, (64, 64)
    )
    warp_assembly = compile_to_assembly(warp_bands)
    loops = (
        find_shortest_loop(warp_assembly, "tbl", 3),
        find_shortest_loop(warp_assembly, "tbl", 6),
        find_shortest_loop(warp_assembly, "st2", 1),
        find_shortest_loop(
            compile_to_assembly(lucas_kanade._extract_template, plane, 0.0, 0.0, window), "ucvtf", 8
        ),
        find_shortest_loop(
            compile_to_assembly(lucas_kanade._compare_template, plane, 0.0, 0.0, window), "ucvtf", 4
        ),
    )
    print("Estimates. Cycles for 8 luma pixels, 8 chroma pairs, setting up 4 runs, extracting and comparing")
    print("8 pixels of a tracking window; then the time for a frame.")
    for board, cpu_name, clock_hz in BOARDS:
        luma_cycles, chroma_cycles, setup_cycles, extraction_cycles, comparison_cycles = cycle_counts = [
            estimate_cycles(loop, cpu_name) for loop in loops
        ]
        pixel_ms = (
            (luma_cycles + chroma_cycles / 4 + 1.25 * setup_cycles / RUNS_PER_BATCH)
            / RUN_LENGTH_PX
            / clock_hz
            * 1e3
        )
        tracking_ms = (
            (EXTRACTION_COUNT * extraction_cycles + COMPARISON_COUNT * comparison_cycles)
            * ITERATIONS_PER_WINDOW
            / clock_hz
            * 1e3
        )
        cycle_list = ", ".join(f"{count:.0f}" for count in cycle_counts)
        print(
            f"{board:<24} at {clock_hz / 1e9} GHz: {cycle_list} cycles; "
            f"warp {1280 * 720 * pixel_ms:.1f} ms at 720p, {1920 * 1080 * pixel_ms:.1f} ms at 1080p; "
            f"tracking {tracking_ms:.1f} ms"
        )


if __name__ == "__main__":
    main()
