"""What the shadow needs to tell that a job does not have to run.

`dataflow` compares the times of a job's files. For `reuse_results`, `keys` makes a key of a job and
its inputs, with `url_checker` for those that are URLs, and `named_files` watches the unlisted files
in its arguments. `recorder` saves what a run returns, under the key of what it really got.
"""
