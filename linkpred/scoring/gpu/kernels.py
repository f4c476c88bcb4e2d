"""The CUDA kernels, in the subset of Python that ``cupyx.jit`` compiles.

``select_top_keys`` gives each row of a product to one thread block, which accumulates the row in a hash table, applies
the formula and keeps the largest keys. The product is never stored. The table is in shared memory if the row's left
entries fit one per thread; the row is then processed in column ranges that fit the table. Other rows get a table in
global memory that holds all columns at once.

In this subset a variable keeps the type of its first value, and an untyped float literal is single precision.
"""

import linecache
import warnings
from functools import cache
from typing import Any, NamedTuple

import cupy
import numpy as np
from cupyx import jit

from linkpred.runtime.packed_keys import MAX_NODE

with warnings.catch_warnings(action="ignore", category=FutureWarning):  # cupyx.jit is marked as experimental
    rawkernel, device_rawkernel = jit.rawkernel(), jit.rawkernel(device=True)

EMPTY_SLOT = -1
HASH_MULTIPLIER = np.uint32(0x9E3779B1)  # 2**32 divided by the golden ratio
FLOAT32_OVERFLOW = np.float64(2.0**128)


class BlockLayout(NamedTuple):
    """Compile-time sizes of a thread block. Capacities of 0 put the table and the key buffer in global memory."""

    thread_count: int
    slot_capacity: int = 0  # a power of 2
    key_capacity: int = 0


@device_rawkernel
def find_lower_bound(values: Any, start: Any, stop: Any, target: Any) -> Any:
    """Return the first index in [start, stop) whose value is at least ``target``, or ``stop``."""
    while start < stop:
        middle = start + ((stop - start) >> 1)
        if values[middle] < target:
            start = middle + 1
        else:
            stop = middle
    return start


@device_rawkernel
def find_entry(indptr: Any, indices: Any, row: Any, column: Any) -> Any:
    """Return the index of entry (row, column) of a matrix with sorted rows, or -1."""
    stop = indptr[row + 1]
    entry = find_lower_bound(indices, indptr[row], stop, column)
    return entry if entry < stop and indices[entry] == column else -1


@device_rawkernel
def get_value(values: Any, entry: Any) -> Any:
    return values[entry] if len(values) > 0 else 1.0


@device_rawkernel
def pack_key(score: Any, column: Any) -> Any:
    """Compute ``runtime.packed_keys.pack_key`` arithmetically: CuPy has no bit cast, and flushes subnormal float32s.

    Near a power of 2 the exponent may be off by one, which the mantissa's carry cancels.
    """
    score = min(score, FLOAT32_OVERFLOW)
    exponent = max(cupy.int32(cupy.floor(cupy.log2(score))), -126)
    bits = (cupy.int64(exponent + 126) << 23) + cupy.int64(cupy.rint(cupy.ldexp(score, 23 - exponent)))
    return (bits << 32) | (MAX_NODE - cupy.int64(column))


@device_rawkernel
def get_score_cutoff(key: Any) -> Any:
    """Return the float32 that precedes the score of ``key``. No score up to it gives a larger key."""
    bits = max(cupy.int32(key >> 32) - 1, 0)
    exponent = max(bits >> 23, 1)
    return cupy.ldexp(cupy.float64(bits - ((exponent - 1) << 23)), exponent - 150)


@device_rawkernel
def insert_column(slot_columns: Any, slot_bits: Any, column: Any) -> Any:
    """Return the slot of ``column``, claiming an empty one if needed. Triangular probing visits every slot."""
    slot = cupy.int32((cupy.uint32(column) * HASH_MULTIPLIER) >> cupy.uint32(32 - slot_bits))
    step = 0
    occupant = jit.atomic_cas(slot_columns, slot, EMPTY_SLOT, column)
    while occupant != EMPTY_SLOT and occupant != column:
        step += 1
        slot = (slot + step) & ((1 << slot_bits) - 1)
        occupant = jit.atomic_cas(slot_columns, slot, EMPTY_SLOT, column)
    return slot


@device_rawkernel
def sort_descending(keys: Any, key_count: Any, thread: Any, thread_count: Any) -> None:
    """Block-wide bitonic sort. All comparators have the same direction, so ``key_count`` needs no padding."""
    run_length = 1
    while run_length < key_count:
        stride = run_length
        while stride > 0:
            comparator = thread
            first = 2 * comparator - (comparator & (stride - 1))
            while first < key_count:
                second = first ^ (2 * stride - 1 if stride == run_length else stride)
                if second < key_count and keys[first] < keys[second]:
                    smaller_key = keys[first]
                    keys[first] = keys[second]
                    keys[second] = smaller_key
                comparator += thread_count
                first = 2 * comparator - (comparator & (stride - 1))
            stride >>= 1
            jit.syncthreads()
        run_length *= 2


@cache
def build_score_function(expression: str) -> Any:
    """Return a device function that scores a sum by ``expression``, the output of ``trace_formula``."""
    source = f"def evaluate_formula(shared, dx, dy):\n    return {expression}\n"
    filename, namespace = f"<formula {hash(source)}>", dict[str, Any](cupy=cupy, __name__=__name__)
    linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename  # CuPy reads the source
    exec(compile(source, filename, "exec"), namespace)
    evaluate_formula = device_rawkernel(namespace["evaluate_formula"])

    @device_rawkernel
    def compute_score(total: Any, dx: Any, dy: Any, both_ways: Any) -> Any:
        score = evaluate_formula(total, dx, dy)
        if both_ways:
            score = cupy.fmax(score, evaluate_formula(total, dy, dx))
        return score

    return compute_score


@cache
def build_top_k_kernel(expression: str, layout: BlockLayout) -> Any:
    """Return the kernel that writes each scheduled row's ``top`` largest keys above its threshold, sorted."""
    compute_score = build_score_function(expression)
    thread_count, slot_capacity, shared_key_capacity = layout
    target_term_count = slot_capacity * 9 // 16  # per column range; a table is at most 2/3 full

    @rawkernel
    def select_top_keys(  # type: ignore[no-untyped-def]
        left_indptr, left_indices, left_values, right_indptr, right_indices, right_values,
        weights, row_degree, column_degree, both_ways, term_counts, excluded_indptr, excluded_indices, allowed,
        rows, threshold_keys, output_offsets, output_keys, output_lengths,
        schedule, top, key_capacity, global_columns, global_sums, global_keys,
    ):  # fmt: skip
        thread = cupy.int32(jit.threadIdx.x)
        block = cupy.int32(jit.blockIdx.x)
        column_count = cupy.int32(len(allowed))
        if slot_capacity:
            slot_columns = jit.shared_memory(cupy.int32, slot_capacity)
            slot_sums = jit.shared_memory(cupy.float64, slot_capacity)
            keys = jit.shared_memory(cupy.int64, shared_key_capacity)
        else:
            slot_columns = global_columns[block]
            slot_sums = global_sums[block]
            keys = global_keys[block]
        key_counter = jit.shared_memory(cupy.int32, 1)
        # A segment is the part of a right row that one left entry contributes to the current column range.
        segment_lengths = jit.shared_memory(cupy.int32, thread_count)
        segment_ends = jit.shared_memory(cupy.int32, thread_count)  # cumulative lengths
        segment_stops = jit.shared_memory(cupy.int32, thread_count)  # indices into right_indices
        segment_weights = jit.shared_memory(cupy.float64, thread_count)

        for position in range(block, cupy.int32(len(schedule)), cupy.int32(jit.gridDim.x)):
            output_row = schedule[position]
            row = rows[output_row]
            row_start = left_indptr[row]
            row_stop = left_indptr[row + 1]
            dx = row_degree[row]
            threshold = threshold_keys[output_row]
            if thread == 0:
                key_counter[0] = 0
            key_count = 0
            start = 0
            stop = 0
            range_start = 0
            range_width = cupy.int64(column_count)
            if slot_capacity > 0 and 3 * term_counts[row] > 2 * slot_capacity:
                range_width = max(range_width * target_term_count // term_counts[row], slot_capacity)

            while range_start < column_count:
                width = cupy.int32(min(range_width, column_count - range_start))
                slot_bits = 1
                slot_count = 0
                is_dense = False
                fits_table = True
                # In shared memory there is one chunk; in global memory there is one column range.
                for chunk_start in range(row_start, row_stop, thread_count):
                    segment_count = min(row_stop - chunk_start, thread_count)
                    if thread < segment_count:
                        inner = left_indices[chunk_start + thread]
                        stop = right_indptr[inner + 1]
                        if range_start == 0:
                            weight = get_value(left_values, chunk_start + thread) * weights[inner]
                            segment_weights[thread] = weight
                            start = right_indptr[inner] if weight != 0 else stop
                        if width < column_count - range_start:
                            stop = find_lower_bound(right_indices, start, stop, range_start + width)
                        segment_lengths[thread] = stop - start
                        segment_stops[thread] = stop
                    jit.syncthreads()
                    if thread < segment_count:
                        segment_end = 0
                        for preceding in range(thread + 1):
                            segment_end += segment_lengths[preceding]
                        segment_ends[thread] = segment_end
                    jit.syncthreads()
                    term_count = segment_ends[segment_count - 1]

                    if chunk_start == row_start:
                        max_column_count = term_counts[row]
                        if slot_capacity:
                            max_column_count = cupy.int64(term_count)
                        while (cupy.int64(2) << slot_bits) < 3 * max_column_count:
                            slot_bits += 1
                        is_dense = width <= (cupy.int64(1) << slot_bits)
                        slot_count = width if is_dense else 1 << slot_bits
                        if slot_capacity:
                            range_width = max(
                                cupy.int64(width) * target_term_count // max(term_count, 1), slot_capacity
                            )
                            fits_table = slot_count <= slot_capacity
                            if not fits_table:
                                break
                        for cleared_slot in range(thread, slot_count, thread_count):
                            slot_sums[cleared_slot] = 0.0
                            if not is_dense:
                                slot_columns[cleared_slot] = EMPTY_SLOT
                        jit.syncthreads()

                    # The threads share the terms evenly, whatever the lengths of the segments.
                    segment = 0
                    for term in range(thread, term_count, thread_count):
                        if segment_ends[segment] <= term:
                            segment = find_lower_bound(segment_ends, segment + 1, segment_count - 1, term + 1)
                        entry = segment_stops[segment] - (segment_ends[segment] - term)
                        column = right_indices[entry]
                        slot = column - range_start if is_dense else insert_column(slot_columns, slot_bits, column)
                        jit.atomic_add(slot_sums, slot, segment_weights[segment] * get_value(right_values, entry))
                    jit.syncthreads()
                if not fits_table:
                    continue  # with a narrower range

                # A thread that finds the key buffer full resumes at the same slot once the buffer is truncated.
                slot = thread
                is_full = True
                while is_full:
                    score_cutoff = get_score_cutoff(threshold)
                    while slot < slot_count:
                        total = slot_sums[slot]
                        if total > 0:
                            column = range_start + slot if is_dense else slot_columns[slot]
                            score = compute_score(total, dx, column_degree[column], both_ways)
                            key = pack_key(score, column) if score > score_cutoff else 0
                            if (
                                key > threshold
                                and column != row
                                and allowed[column]
                                and find_entry(excluded_indptr, excluded_indices, row, column) < 0
                            ):
                                key_index = jit.atomic_add(key_counter, 0, 1)
                                if key_index >= key_capacity:
                                    break
                                keys[key_index] = key
                        slot += thread_count
                    jit.syncthreads()
                    is_full = key_counter[0] > key_capacity
                    key_count = min(key_counter[0], key_capacity)
                    if is_full:
                        sort_descending(keys, key_count, thread, thread_count)
                        threshold = keys[top - 1]
                        if thread == 0:
                            key_counter[0] = top
                        jit.syncthreads()
                start = stop
                range_start += width

            sort_descending(keys, key_count, thread, thread_count)
            key_count = min(key_count, top)
            for rank in range(thread, key_count, thread_count):
                output_keys[output_offsets[output_row] + rank] = keys[rank]
            if thread == 0:
                output_lengths[output_row] = key_count
            jit.syncthreads()

    return select_top_keys


@cache
def build_pair_kernel(expression: str) -> Any:
    """Return the kernel that scores given pairs, one per thread block, by searching the longer row for the shorter."""
    compute_score = build_score_function(expression)

    @rawkernel
    def score_pairs(  # type: ignore[no-untyped-def]
        left_indptr, left_indices, left_values, column_indptr, column_indices, column_values,
        weights, row_degree, column_degree, both_ways, sources, targets, scores,
    ):  # fmt: skip
        thread = cupy.int32(jit.threadIdx.x)
        thread_count = cupy.int32(jit.blockDim.x)
        pair = cupy.int32(jit.blockIdx.x)
        x = sources[pair]
        y = targets[pair]
        if left_indptr[x + 1] - left_indptr[x] <= column_indptr[y + 1] - column_indptr[y]:
            partial_sum = sum_shared_entries(
                left_indptr, left_indices, left_values, x, column_indptr, column_indices, column_values, y,
                weights, thread, thread_count,
            )  # fmt: skip
        else:
            partial_sum = sum_shared_entries(
                column_indptr, column_indices, column_values, y, left_indptr, left_indices, left_values, x,
                weights, thread, thread_count,
            )  # fmt: skip
        if partial_sum != 0:
            jit.atomic_add(scores, pair, partial_sum)
        jit.syncthreads()
        if thread == 0 and scores[pair] != 0:
            scores[pair] = compute_score(scores[pair], row_degree[x], column_degree[y], both_ways)

    return score_pairs


@device_rawkernel
def sum_shared_entries(  # type: ignore[no-untyped-def]
    short_indptr, short_indices, short_values, short_row, long_indptr, long_indices, long_values, long_row,
    weights, thread, thread_count,
):  # fmt: skip
    """Return this thread's part of the weighted dot product of two rows."""
    partial_sum = cupy.float64(0)
    for short_entry in range(short_indptr[short_row] + thread, short_indptr[short_row + 1], thread_count):
        inner = short_indices[short_entry]
        long_entry = find_entry(long_indptr, long_indices, long_row, inner)
        if long_entry >= 0:
            partial_sum += get_value(long_values, long_entry) * weights[inner] * get_value(short_values, short_entry)
    return partial_sum
