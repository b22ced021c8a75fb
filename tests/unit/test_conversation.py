import signal
from multiprocessing import Pipe

import pytest

from adbench.worker.conversation import Conversation


def test_a_worker_ends_even_if_its_interrupt_was_swallowed():
    """As by pytest, when it tears down a fixture that was interrupted."""
    usual, (driver, worker) = signal.getsignal(signal.SIGINT), Pipe()
    try:
        conversation = Conversation(worker, None, lambda: None)
        driver.send(("prepare", ()))
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            conversation.next_request()
    finally:
        signal.signal(signal.SIGINT, usual)
        driver.close()
        worker.close()
