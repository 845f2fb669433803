"""Run torch on one thread, and leave the host program's settings as they were."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from alphainvest import forks

_lock = threading.Lock()


def tensor(values: object) -> torch.Tensor:
    """An aligned float64 copy on the CPU, whatever the host's defaults."""
    return torch.tensor(values, dtype=torch.float64, device="cpu")


@contextmanager
def isolated(gradients: bool = False) -> Iterator[None]:
    """One thread gives the same bits on every run, and cannot hang in a forked child."""
    with forks.postponed(), _one_thread(gradients):
        yield


@contextmanager
def _one_thread(gradients: bool) -> Iterator[None]:
    with _lock:
        threads = torch.get_num_threads()
        if threads > 1:
            # The call sets this thread's count and also the default for threads that have yet to
            # use torch. A second thread puts that default back without touching ours.
            torch.set_num_threads(1)
            restorer = threading.Thread(target=torch.set_num_threads, args=(threads,))
            restorer.start()
            restorer.join()
    try:
        with torch.inference_mode(not gradients), torch.set_grad_enabled(gradients):
            yield
    finally:
        if threads > 1:
            with _lock:
                torch.set_num_threads(threads)
