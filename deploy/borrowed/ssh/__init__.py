"""Borrowing a host over ssh.

On the pool's side, `source` logs in and sends `bootstrap`, which asks for a `bundle` of packages
if it needs one, and starts `remote`. That worker outlives the login, and reaches the brokers
through a `tunnel` in the login's standard input and output.
"""
