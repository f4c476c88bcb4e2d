"""Exact neighbors of sampled vectors, against which codes and searches are evaluated.

Distances come from differences. A matrix product would be faster, but cancellation makes it wrong in tight clusters.
"""

import numpy as np

from linkpred.runtime.intrinsics import get_pointer
from linkpred.runtime.threads import map_blocks
from pigi.index.quantization.codes import Codebook, create_float_codebook, encode_rows, project_vector
from pigi.index.simd.decorators import entry_point
from pigi.index.simd.distances import CODES_PER_BATCH, compute_code_distances
from pigi.index.simd.intrinsics import allocate_on_stack, cast_pointer
from pigi.index.simd.keys import EMPTY, POOL_PADDING, insert_sorted, pack_key, unpack_distance, unpack_keys
from pigi.settings import MAX_DIMENSION

QUERIES_PER_BLOCK = 256
MAX_TILE_ROWS, TILE_FLOATS = 64, 2 * MAX_DIMENSION  # a tile of vectors stays in the L1 cache for all queries
_DISTANCE_CAPACITY = MAX_TILE_ROWS + CODES_PER_BATCH


def find_exact_neighbors(
    vectors: np.ndarray, rows: np.ndarray, query_rows: np.ndarray, count: int, extent: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ``count`` nearest of ``rows`` for each of ``query_rows``, and their float64 distances."""
    codebook, rows = create_float_codebook(vectors.shape[1], extent), np.ascontiguousarray(rows, np.int32)
    query_codes = np.empty((len(query_rows), codebook.code_bytes), np.int8)
    encode_rows(codebook, vectors[query_rows], query_codes, np.arange(len(query_rows)))
    pools = np.full((len(query_rows), count + POOL_PADDING), EMPTY)
    map_blocks(
        lambda start, stop: _scan_rows(codebook, vectors, rows, query_codes[start:stop], pools[start:stop], count),
        len(query_rows),
        QUERIES_PER_BLOCK,
    )
    neighbor_rows, squared_distances = unpack_keys(pools[:, :count])
    return neighbor_rows, np.sqrt(squared_distances, dtype=np.float64) / float(codebook.scale)


@entry_point
def _scan_rows(
    codebook: Codebook, vectors: np.ndarray, rows: np.ndarray, query_codes: np.ndarray, pools: np.ndarray, count: int
) -> None:
    tile, positions = allocate_on_stack(np.float32, TILE_FLOATS), allocate_on_stack(np.int32, MAX_TILE_ROWS)
    distances, width = allocate_on_stack(np.float32, _DISTANCE_CAPACITY), query_codes.shape[1]
    rows_per_tile = min(MAX_TILE_ROWS, TILE_FLOATS // codebook.coordinate_count)
    for start in range(0, len(rows), rows_per_tile):
        row_count = min(rows_per_tile, len(rows) - start)
        for i in range(row_count):
            positions[i] = i
            point = get_pointer(tile, i * codebook.coordinate_count)
            project_vector(codebook, get_pointer(vectors, rows[start + i]), point)
        for query in range(len(query_codes)):
            pool, query_code = get_pointer(pools, query), get_pointer(query_codes, query)
            compute_code_distances(
                32, cast_pointer(tile, np.int8), width, query_code, positions, row_count, 0, distances
            )
            bound, has_match = unpack_distance(pool[count - 1]), False
            for i in range(row_count):
                has_match |= distances[i] <= bound
            for i in range(row_count if has_match else 0):
                key = pack_key(distances[i], rows[start + i])
                if key < pool[count - 1]:
                    insert_sorted(pool, count, key)
