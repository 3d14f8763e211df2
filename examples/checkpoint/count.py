#!/usr/bin/env python3
"""Counts slowly, and knows nothing of checkpoints."""

import sys
import time

for number in range(1, int(sys.argv[1]) + 1):
    print(number, flush=True)
    time.sleep(0.1)
