"""Saving a submit host's state to one file, and putting it back."""
