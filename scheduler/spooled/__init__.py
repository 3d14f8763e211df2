"""The users' files that a submit host keeps in SPOOL, where only its daemons can reach them.

`content` stores files by their digests, and `users` has each user's folder and quota. `results` has
the results that are saved for reuse. Nearly every call blocks, so daemons make them in threads.
"""
