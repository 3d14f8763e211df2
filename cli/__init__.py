"""The command line: options and printing. What reads or decides is in `shared.client`.

`main` is the entry point of every program, and finds its command in `catalog`. `commands` has the
commands, built on `options` (HTCondor's option style) and `common_options`. `views` makes the
standard tables, `output` prints, and `reference` describes commands for man pages and completion.
`laptop` has what commands need when `KUNTUR_HOST` names another host.
"""
