"""A command as a sweep runs it: it saves and ends if the sweep dies, even by SIGKILL.

Its standard input is a pipe that only the sweep holds open, and that the system closes with it.
"""

import os
import signal
import threading

from metamix_zoo.cli.main import main


def _stop_at_end_of(pipe: int) -> None:
    os.read(pipe, 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    if os.name == "posix":
        threading.Thread(target=_stop_at_end_of, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # a plug-in that asks for input must not hang
    main()
