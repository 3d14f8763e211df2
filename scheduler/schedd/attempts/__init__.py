"""Follows each attempt on its machine, from the match to the result.

News comes through the shadow to `reports`, and orders leave through `machine_link`.
"""
