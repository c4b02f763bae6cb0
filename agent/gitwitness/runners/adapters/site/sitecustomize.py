"""On PYTHONPATH under `gitwitness run`. Any Python may load this, so it keeps to the oldest syntax."""

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
if sys.version_info[:2] >= (3, 8):  # noqa: UP036
    __import__("_gitwitness_hooks")
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _here]

# Now the sitecustomize that this one hides, if there is one.
_self = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError:
    if "sitecustomize" not in str(sys.exc_info()[1]):
        raise
finally:
    sys.modules.setdefault("sitecustomize", _self)
