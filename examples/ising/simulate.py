#!/usr/bin/env python3
"""Measure a two-dimensional Ising magnet at one temperature, by Metropolis Monte Carlo.

Usage: simulate.py MODEL_FILE TEMPERATURE SEED. Writes result.json.
"""

import json
import math
import random
import statistics
import sys
from pathlib import Path


def measurements(side, temperature, sweeps, rng):
    """Yield the energy and the magnetisation per spin after each sweep of the lattice."""
    spins = [1] * side**2
    neighbours = [
        [(y + dy) % side * side + (x + dx) % side for dx, dy in ((1, 0), (-1, 0), (0, 1), (0, -1))]
        for y in range(side)
        for x in range(side)
    ]
    chance = {cost: math.exp(-cost / temperature) for cost in (4, 8)}
    energy = -2 * len(spins)
    for _ in range(sweeps):
        for site, (east, west, south, north) in enumerate(neighbours):
            cost = 2 * spins[site] * (spins[east] + spins[west] + spins[south] + spins[north])
            if cost <= 0 or rng.random() < chance[cost]:
                spins[site] *= -1
                energy += cost
        yield energy / len(spins), abs(sum(spins)) / len(spins)


def main(model_file, temperature, seed):
    model = json.loads(Path(model_file).read_text())
    series = measurements(model["side"], temperature, model["sweeps"], random.Random(seed))
    energies, magnetisations = zip(*list(series)[model["warm_up"] :], strict=True)
    result = {
        "temperature": temperature,
        "energy": statistics.fmean(energies),
        "magnetisation": statistics.fmean(magnetisations),
    }
    Path("result.json").write_text(json.dumps(result))
    print(f"{len(energies)} measurements at T = {temperature}")


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), int(sys.argv[3]))
