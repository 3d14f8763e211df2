"""Makes Python find Kuntur's `htcondor2`, `classad2`, `htcondor` and `classad` first.

Many tools make pip install HTCondor's own modules of those names. Ours therefore lie in a private
folder, where neither installation overwrites the other. `kuntur_htcondor.pth` runs this file at
every start of Python, so it imports nothing that is not loaded already.
"""

import os
import sys

_PACKAGE = os.path.dirname(__file__)
_MODULES = os.path.join(_PACKAGE, "modules")

if _MODULES not in sys.path:
    # Just before site-packages, so that PYTHONPATH and a script's own folder still come first.
    _site = os.path.dirname(_PACKAGE)
    sys.path.insert(sys.path.index(_site) if _site in sys.path else 0, _MODULES)
