"""The versions that a client and a worker must share to exchange code."""

import sys

VERSION = "0.2.0"
PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
