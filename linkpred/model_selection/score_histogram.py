"""A histogram of very many scores over a few sorted levels."""

import numpy as np

from linkpred.runtime.jit import kernel

BUCKET_SHIFT = 13  # a float32's higher bits select a bucket, which leaves few levels for the binary search


@kernel(_nrt=False)
def accumulate_score_histogram(keys: np.ndarray, levels: np.ndarray, buckets: np.ndarray, counts: np.ndarray) -> None:
    """Count scores equal to ``levels[i]`` in ``counts[2i + 1]``, and those just below it in ``counts[2i]``.

    ``levels`` holds the bits of ascending positive scores, then a sentinel above them all.
    ``buckets[b]`` is the number of levels whose bucket is below b.
    """
    for key in keys:
        bits = np.uint32(key >> 32)
        low, high = buckets[bits >> BUCKET_SHIFT], buckets[(bits >> BUCKET_SHIFT) + 1]
        while low < high:
            middle = np.uint32((low + high) >> 1)
            low, high = (np.uint32(middle + 1), high) if levels[middle] < bits else (low, middle)
        counts[np.uint32(2 * low + (levels[low] == bits))] += 1
