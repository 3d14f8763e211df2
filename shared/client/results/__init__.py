"""One table of a cluster's results, for `kuntur results`, `kuntur.results` and the web pages.

`runs` fetches the latest run of each job, `files` finds the result file of each, and `fields` reads
one such file. `table` puts them together. `remote` does what more a laptop needs.
"""
