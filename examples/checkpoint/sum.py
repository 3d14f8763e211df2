#!/usr/bin/env python3
"""Adds up squares in five stretches, and asks for a checkpoint after each."""

import json
import sys
from pathlib import Path

STRETCH, END = 200_000, 1_000_000

state = Path("state.json")
done, total = json.loads(state.read_text()) if state.exists() else (0, 0)
total += sum(n * n for n in range(done, done + STRETCH))
done += STRETCH
print(f"{done}: {total}")
if done < END:
    state.write_text(json.dumps([done, total]))
    sys.exit(85)
