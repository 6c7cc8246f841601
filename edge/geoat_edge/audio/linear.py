"""Recursive filters as matrix products, which numpy runs many times faster than a sample-by-sample loop."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

_GROUP = 4


def single(matrix: np.ndarray) -> np.ndarray:
    """As float32, without the tiny entries whose products would be denormal and slow."""
    return np.ascontiguousarray(np.where(np.abs(matrix) < 1e-14, 0, matrix), np.float32)


@dataclass(frozen=True)
class LinearSystem:
    """In rows: `output = input @ direct + state @ read`, then `state = input @ write + state @ carry`."""

    direct: np.ndarray
    read: np.ndarray
    write: np.ndarray
    carry: np.ndarray

    def in_blocks(self, steps: int) -> "LinearSystem":
        """The same system, taking `steps` inputs and giving `steps` outputs at once."""
        width, order = self.write.shape
        # Follow each input and each state on its own through the block.
        basis = np.eye(steps * width + order)
        state, outputs = basis[:, -order:], []
        for step in range(steps):
            given = basis[:, step * width : (step + 1) * width]
            outputs.append(given @ self.direct + state @ self.read)
            state = given @ self.write + state @ self.carry
        output = np.hstack(outputs)
        return LinearSystem(output[:-order], output[-order:], state[:-order], state[-order:])


class Recurrence:
    """Solves `state[k + 1] = drive[k] + state[k] @ carry` from rest, a group of steps at a time."""

    def __init__(self, carry: np.ndarray) -> None:
        identity = np.eye(len(carry))
        group = LinearSystem(0 * identity, identity, identity, carry).in_blocks(_GROUP)
        self._direct, self._read, self._write = single(group.direct), single(group.read), single(group.write)
        self._carry = group.carry
        self._forgets = not single(carry).any()

    @cached_property
    def _between_groups(self) -> "Recurrence":
        return Recurrence(self._carry)

    def states(self, drive: np.ndarray) -> np.ndarray:
        steps, order = drive.shape
        if self._forgets:
            return np.concatenate([np.zeros((1, order), np.float32), drive[:-1]])
        if steps % _GROUP:
            drive = np.concatenate([drive, np.zeros((-steps % _GROUP, order), np.float32)])
        groups = drive.reshape(-1, _GROUP * order)
        states = groups @ self._direct
        if len(groups) > 1:
            states += self._between_groups.states(groups @ self._write) @ self._read
        return states.reshape(-1, order)[:steps]
