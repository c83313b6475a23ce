"""A control for CaRE and MiN, whose shared parts hardly learn after the first task: TUNA under a like limit."""

from acmap import Task
from acmap.methods.tuna import TUNA


class TUNAFromFirst(TUNA):
    title = "From the first adapter: TUNA"

    def learn(self, task: Task) -> None:
        earlier = self.adapters
        self.adapters = earlier[::-1]  # TUNA goes on from the last in this list.
        super().learn(task)
        self.adapters = [*earlier, self.adapters[-1]]
