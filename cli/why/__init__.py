"""Why jobs wait, are held or failed.

`explain.explain(schedd, subject)` gives an `answer.Answer`, which `text` renders for a terminal.
"""
