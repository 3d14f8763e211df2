#!/usr/bin/env python3
"""Show the sweep's results, and check each energy against Onsager's exact solution."""

import json
import math
import sys
from pathlib import Path

HERE = Path(__file__).parent
TOLERANCE = 0.04  # for a small lattice and a short run


def exact_energy(temperature):
    """Per spin, on an infinite lattice."""
    coupling = 2 / temperature
    complement = 2 * math.tanh(coupling) ** 2 - 1
    arithmetic, geometric = 1, abs(complement)  # their common limit gives the elliptic integral
    for _ in range(20):
        arithmetic, geometric = (arithmetic + geometric) / 2, math.sqrt(arithmetic * geometric)
    return -(1 + complement / arithmetic) / math.tanh(coupling)


def show(temperature):
    """Print one row, and return whether it is right."""
    path = HERE / "results" / f"{temperature}.json"
    if not path.exists():
        print(f"{temperature:>5}  no result; see {path.with_suffix('.err')} and condor_q -hold")
        return False
    result = json.loads(path.read_text())
    energy, exact = result["energy"], exact_energy(float(temperature))
    right = abs(energy - exact) < TOLERANCE
    order = result["magnetisation"]
    row = f"{temperature:>5}  {energy:7.3f}  {exact:7.3f}  {order:.2f} {'#' * round(30 * order)}"
    print(row if right else f"{row}  WRONG")
    return right


def main():
    print(f"{'T':>5}  {'ENERGY':>7}  {'EXACT':>7}  MAGNETISATION")
    verdicts = [show(each) for each in (HERE / "temperatures.txt").read_text().split()]
    print(f"{sum(verdicts)} of {len(verdicts)} results agree with the exact solution.")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
