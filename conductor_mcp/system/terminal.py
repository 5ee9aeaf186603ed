"""The pane's terminal, which people may watch and type into."""

import os
import termios
from collections.abc import Iterator
from contextlib import contextmanager

_INPUT, _LOCAL = 0, 3


def ignore_typing() -> None:
    """No key may stop, freeze or scribble on a run."""
    if os.isatty(0):
        modes = termios.tcgetattr(0)
        modes[_INPUT] &= ~termios.IXON
        modes[_LOCAL] &= ~(termios.ISIG | termios.ECHO)
        termios.tcsetattr(0, termios.TCSAFLUSH, modes)


@contextmanager
def lent_to_a_person() -> Iterator[None]:
    modes = termios.tcgetattr(0)
    termios.tcflush(0, termios.TCIFLUSH)  # Keys pressed while watching must not answer a dialog.
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSAFLUSH, modes)
