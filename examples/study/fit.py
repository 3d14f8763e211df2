#!/usr/bin/env python3
"""Fit an exponential decay to one sample's readings, and print its half-life as JSON."""

import csv
import json
import math
import statistics
import sys
from pathlib import Path

from uncertainties import ufloat

rows = list(csv.DictReader(Path(sys.argv[1]).read_text().splitlines()))
hours = [float(row["hours"]) for row in rows]
logs = [math.log(float(row["concentration"])) for row in rows]

slope, intercept = statistics.linear_regression(hours, logs)
scatter = sum((y - slope * x - intercept) ** 2 for x, y in zip(hours, logs, strict=True))
slope_error = math.sqrt(scatter / (len(rows) - 2) / (len(rows) * statistics.pvariance(hours)))
half_life = -math.log(2) / ufloat(slope, slope_error)

print(json.dumps({"half_life": round(half_life.n, 5), "error": round(half_life.s, 5)}))
