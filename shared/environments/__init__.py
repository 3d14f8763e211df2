"""Turns the file that `python_environment` names into an archive that any machine can unpack.

`declared` reads that file, and `indexes` the user's settings for pip, uv and conda. `building`
installs the packages, with `conda_solver` for conda's, and `archive` packs them. `cache` does all
that once for an unchanged file. A machine needs only `archive`.
"""
