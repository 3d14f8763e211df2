"""A job's outputs, from the machine's first chunk to their final names. The steps, in order:

1. `destinations` checks that a file is one of the job's, and chooses its temporary and final paths.
2. `journal` records those paths, so that a new shadow can go on or clean up.
3. `receiver` writes, verifies and flushes the temporary file.
4. `commit` makes the list of renames, so that no other result is replaced. The schedd stores it.
5. `commit` renames the files once the schedd says so. After a crash that is simply repeated.
"""
