"""File transfer on the execute machine: a job's inputs, its streams and its outputs.

`staging` puts the parts together. Files and `credentials` pass through `shadow_link`, while `urls`
runs transfer `plugins`. `cache` and `url_cache` keep the inputs that jobs share.
"""
