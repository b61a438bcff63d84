"""Building the two flat tensors of a `SpatialMask` from checked input: in csrc/cpu/mask.cpp if possible, else in torch.

The index is int32: the parts of `Edges`, end to end, and then the orders in which the CPU kernels visit the M queries
and the N keys. Any permutations give the same results, but those of the native route keep neighbours in cache.

The bits are empty if the mask is sparse. Else they are int32 (M, words_for(N)), where bit j of row i allows (i, j), and
then its transpose (N, words_for(M)); flat, so that compiled code does not depend on their shape.
"""

import ctypes
import functools

import torch
from torch import Tensor

from weaver_kernels.watching import torch_is_watching

INDEX_LIMIT = 2**31 - 1  # nodes and edges are numbered in int32
_WORD_BITS = 32
_BITS_FROM_DENSITY = 1 / 64  # from here on the bit matrices are about as small as the index

Shape = tuple[int, int]  # queries, keys


def words_for(nodes: int) -> int:
    """The length of a row of that many bits."""
    return -(-nodes // _WORD_BITS)


def index_length(shape: Shape, edges: int) -> int:
    return 2 * (shape[0] + shape[1] + 1) + 3 * edges


def from_pairs(queries: Tensor, keys: Tensor, shape: Shape) -> tuple[Tensor, Tensor]:
    """The index and the bits of int64 pairs, which may repeat; one whose key is negative is left out."""
    library = _library_for(keys)
    if library is None or len(keys) > INDEX_LIMIT:
        return _from_pairs_in_torch(queries[keys >= 0], keys[keys >= 0], shape)
    queries, keys = queries.contiguous(), keys.contiguous()
    index = keys.new_empty(index_length(shape, len(keys)), dtype=torch.int32)
    edges = library.weaver_mask_rows_from_pairs(
        index.data_ptr(), *shape, len(keys), queries.data_ptr(), keys.data_ptr()
    )
    return _complete(
        library, index if edges == len(keys) else index[: index_length(shape, edges)].clone(), shape, edges
    )


def from_dense(allowed: Tensor) -> tuple[Tensor, Tensor]:
    shape = allowed.shape[0], allowed.shape[1]
    library = _library_for(allowed)
    if library is None:
        queries, keys = allowed.nonzero().unbind(1)
        return _from_pairs_in_torch(queries, keys, shape)
    allowed = allowed.contiguous().view(torch.uint8)
    edges = _checked_edges(int(allowed.count_nonzero()))
    index = allowed.new_empty(index_length(shape, edges), dtype=torch.int32)
    library.weaver_mask_rows_from_dense(index.data_ptr(), *shape, edges, allowed.data_ptr())
    return _complete(library, index, shape, edges)


def quick_edge_order(index: Tensor, shape: Shape, queries: Tensor, keys: Tensor) -> Tensor | None:
    """`SpatialMask.edge_order`; None if the native route cannot be taken, or the pairs are not the mask's edges."""
    library = _library_for(keys)
    if library is None or _library_for(index) is None or len(index) != index_length(shape, len(keys)):
        return None
    queries, keys, order = queries.contiguous(), keys.contiguous(), keys.new_empty(len(keys))
    addresses = queries.data_ptr(), keys.data_ptr(), order.data_ptr()
    return order if library.weaver_mask_edge_order(index.data_ptr(), *shape, len(keys), *addresses) else None


def _library_for(x: Tensor) -> ctypes.CDLL | None:
    return None if torch_is_watching() or type(x) is not Tensor or not x.is_cpu else _library()


@functools.cache
def _library() -> ctypes.CDLL | None:
    from weaver_kernels.backends.native import load_library  # the backends import this module

    library = load_library("cpu")
    if isinstance(library, str):
        return None
    for function, addresses, result in (
        (library.weaver_mask_rows_from_pairs, 2, ctypes.c_int64),
        (library.weaver_mask_rows_from_dense, 1, None),
        (library.weaver_mask_complete, 1, None),
        (library.weaver_mask_edge_order, 3, ctypes.c_bool),
    ):
        function.argtypes = [ctypes.c_void_p, *[ctypes.c_int64] * 3, *[ctypes.c_void_p] * addresses]
        function.restype = result
    return library


def _complete(library: ctypes.CDLL, index: Tensor, shape: Shape, edges: int) -> tuple[Tensor, Tensor]:
    rows, columns = shape
    bits = index.new_empty((rows * words_for(columns) + columns * words_for(rows)) * _has_bits(shape, edges))
    library.weaver_mask_complete(index.data_ptr(), *shape, edges, bits.data_ptr() if len(bits) else None)
    return index, bits


def _from_pairs_in_torch(queries: Tensor, keys: Tensor, shape: Shape) -> tuple[Tensor, Tensor]:
    rows, columns = shape
    pairs = torch.unique(queries * columns + keys)  # sorted by query, then key
    edges = _checked_edges(len(pairs))
    queries, keys = pairs // columns, pairs % columns
    keys_by_column, positions = keys.sort(stable=True)
    row_numbers, column_numbers = (torch.arange(count + 1, device=keys.device) for count in shape)
    offsets = torch.searchsorted(queries, row_numbers), torch.searchsorted(keys_by_column, column_numbers)
    parts = *offsets, keys, queries[positions], positions, row_numbers[:-1], column_numbers[:-1]
    index = torch.cat([part.int() for part in parts])
    if not _has_bits(shape, edges):
        return index, index.new_empty(0)
    return index, torch.cat([_bit_rows(queries, keys, rows, columns), _bit_rows(keys, queries, columns, rows)])


def _checked_edges(edges: int) -> int:
    if edges > INDEX_LIMIT:
        raise ValueError(f"a mask may allow at most {INDEX_LIMIT} pairs, not {edges}")
    return edges


def _has_bits(shape: Shape, edges: int) -> bool:
    return edges >= _BITS_FROM_DENSITY * shape[0] * shape[1]


def _bit_rows(rows: Tensor, columns: Tensor, row_count: int, column_count: int) -> Tensor:
    words = words_for(column_count)
    bits = rows.new_zeros(row_count * words)
    bits.index_add_(0, rows * words + columns // _WORD_BITS, 1 << (columns % _WORD_BITS))
    return bits.int()
