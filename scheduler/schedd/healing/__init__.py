"""Sweeps that look after themselves. `estimate`, `trial` and `evidence` decide; the rest act."""
