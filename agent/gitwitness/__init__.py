"""gitwitness names the test that changed the git repository it ran in.

PYTEST_DONT_REWRITE
"""

__version__ = "0.1.0"
