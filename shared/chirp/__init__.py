"""The job's side of Chirp: `condor_chirp`, and the formats that it shares with a startd.

This package imports only the standard library and itself, since containers get it alone.
"""
