"""Compares the outputs of timed launches with outputs that passed the check, with no wait for the device."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from flopwatch.measure.binding import Binding
from flopwatch.measure.workload import as_bytes

# The host's time to queue the work for one output.
_HOST_S = 45e-6


def _words(tensor: Tensor) -> Tensor:
    """Its bits, in the widest integers that its size allows."""
    raw = as_bytes(tensor)
    if len(raw) % 8:
        return raw
    # A returned view may start anywhere.
    return (raw.clone() if raw.storage_offset() % 8 else raw).view(torch.int64)


class TimedLaunches:
    """An `Observer`. `kept` has the outputs of the last launch that differed from `accepted` in any bit."""

    def __init__(self, binding: Binding, accepted: Sequence[Tensor]) -> None:
        self._binding = binding
        self.kept = [output.clone() for output in accepted]
        self._accepted, self._kept = list(map(_words, accepted)), list(map(_words, self.kept))
        self.host_s = _HOST_S * len(accepted)
        self.count = 0

    def before(self, buffers: int) -> None:
        self._binding.poison(math.nan, buffers)

    def after(self, buffers: int, returned: object) -> None:
        outputs = self._binding.outputs(returned, buffers)
        words = list(map(_words, outputs))
        differs, *others = (torch.ne(*pair).any() for pair in zip(words, self._accepted, strict=True))
        for other in others:
            differs |= other
        for new, kept in zip(words, self._kept, strict=True):
            torch.where(differs, new, kept, out=kept)
        self._binding.poison_returned(outputs)
        self.count += 1
