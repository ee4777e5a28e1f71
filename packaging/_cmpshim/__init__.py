"""Holds the libraries, the adapter and the command, as a build folder does."""

import os
import signal
import sys


def main() -> None:
    """Becomes the command. Its default Python is the one that it was installed into."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.environ.setdefault("CMPSHIM_PYTHON", sys.executable)
    os.execv(os.path.join(os.path.dirname(__file__), "cmpshim"), ["cmpshim", *sys.argv[1:]])
