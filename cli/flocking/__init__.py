"""Consent to flocking: one pool admits a submit host of another, which then joins it."""
