"""A link whose device is the host, so that streaming's chunk arithmetic is tested with no GPU."""

from contextlib import contextmanager

import numpy as np


class HostLink:
    def __init__(self):
        self.buffers, self.turns, self.most_bytes = {}, 0, 0

    @contextmanager
    def turn(self):
        self.turns += 1
        yield self
        self.most_bytes = max(self.most_bytes, sum(b.nbytes for b in self.buffers.values()))

    def room(self, key, nbytes):
        self.buffers[key] = np.empty(nbytes, np.uint8)
        return self.buffers[key]

    def upload(self, key, piece):
        self._like(piece, self.room(key, piece.nbytes))[...] = piece
        return self.buffers[key]

    def download(self, key, piece):
        piece[...] = self._like(piece, self.buffers[key])

    def _like(self, piece, buffer):
        return np.ndarray(piece.shape, piece.dtype.newbyteorder("="), buffer)
