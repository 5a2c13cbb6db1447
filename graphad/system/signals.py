"""Signals that wait for a safe moment."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def deferred_signals(caught: list[int]) -> Iterator[None]:
    """Holds back Ctrl-C or a request to terminate until the end. A second one acts at once."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in numbers if is_main}
    earlier = {n: each for n, each in handlers.items() if each not in (None, signal.SIG_IGN)}

    def restore() -> None:
        for number, handler in earlier.items():
            signal.signal(number, handler)

    def note(number: int, frame: object) -> None:
        caught.append(number)
        restore()

    for number in earlier:
        signal.signal(number, note)
    try:
        yield
    finally:
        restore()
    if caught:
        signal.raise_signal(caught[0])
