"""ACMap with another merge rule: each weight comes from the adapter in which it is largest."""

import torch

from acmap import ACMap


class LargestMagnitude(ACMap):
    title = "Largest magnitude"

    def merge(self, merged, newest):
        larger = torch.where(newest.vector.abs() > merged.vector.abs(), newest.vector, merged.vector)
        return merged.with_vector(larger)
