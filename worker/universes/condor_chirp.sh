#!/bin/sh
# condor_chirp inside a container: the machine's own Python, with the machine's own libraries.
libraries=
for folder in /.kuntur/libraries/*; do libraries=${libraries:+$libraries:}$folder; done
exec /.kuntur/loader --library-path "$libraries" /.kuntur/bin/python -I -S -c '
import sys
sys.path.append("/.kuntur/modules")
from chirp.tool import main
sys.exit(main())' "$@"
