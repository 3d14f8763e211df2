"""Talks to the stores that URLs name. It blocks, so daemons call it in threads or in helpers.

`web` makes HTTP requests, and `s3` signs them. `plugin` is the program that moves a job's files,
and `plugin_ads` is what every plug-in reads and writes. `validators` tells whether what a URL
names has changed.
"""
