"""Work for child processes."""

import os
import time


def sleep(progress):
    progress.notice(str(os.getpid()))
    time.sleep(600)


def allocate(_, size):
    return len(bytearray(size))
