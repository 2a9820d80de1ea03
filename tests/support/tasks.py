"""Work for child processes."""

import os
import sys
import time


def sleep(progress):
    progress.notice(str(os.getpid()))
    time.sleep(600)


def has_imported(_, module):
    return module in sys.modules


def allocate(_, size):
    return len(bytearray(size))


def environment(_):
    return dict(os.environ)
