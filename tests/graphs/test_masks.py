from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csgraph

from weaver.data import Series, limits, split_windows
from weaver.data.series import numbered
from weaver.errors import InputError
from weaver.graphs import (
    Graph,
    correlation_mask,
    distance_mask,
    dtw_mask,
    hop_mask,
    laplacian_eigenvectors,
    short_range_mask,
    spectral,
)


def dense(mask):
    return mask.to_dense().numpy()


def rows(mask):
    return [list(np.flatnonzero(row)) for row in dense(mask)]


def random_roads(size, edges, seed):
    random = np.random.default_rng(seed)
    return Graph(numbered(size), random.integers(size, size=(2, edges)), lengths=random.integers(0, 9, edges) * 1.0)


def series_of(values, step="15min"):
    times = pd.date_range("2024-01-01", periods=len(values), freq=step)
    return Series(values.astype(np.float32), numbered(values.shape[1]), times, pd.Timedelta(step))


@settings(max_examples=30)
@given(st.integers(1, 14), st.integers(0, 14), st.integers(0, 5), st.integers(0, 1000))
def test_hops_and_distances_against_floyd_warshall(size, edges, reach, seed):
    graph = random_roads(size, edges, seed)
    for mask, lengths, limit in ((hop_mask, np.ones(edges), reach), (distance_mask, graph.lengths, 3 * reach)):
        far = np.where(np.eye(size), 0, np.inf)
        np.minimum.at(far, tuple(graph.edges), lengths)
        far = np.minimum(far, far.T)
        for via in range(size):
            far = np.minimum(far, far[:, via, None] + far[via])
        np.testing.assert_array_equal(dense(mask(graph, limit)), far <= limit)


@pytest.mark.parametrize("given_as", ["distances", "coordinates"])
def test_hops_skip_pairs_with_a_sensor_between_them(given_as):
    place = np.cumsum(np.random.default_rng(0).uniform(1, 2, 30))
    far = np.abs(place[:, None] - place)
    graph = Graph(numbered(30), np.stack(np.nonzero(far)), lengths=far[far > 0])
    if given_as == "coordinates":
        graph = Graph(numbered(30), positions=np.stack([place, 0 * place], 1))
    assert graph.kind == given_as
    np.testing.assert_array_equal(dense(hop_mask(graph, 2)), np.abs(np.subtract.outer(range(30), range(30))) <= 2)
    np.testing.assert_array_equal(dense(distance_mask(graph, 5)), far <= 5)
    np.testing.assert_array_equal(dense(short_range_mask(graph)), far.argsort(1).argsort(1) < 16)


def test_few_sensors_in_one_place():
    graph = Graph(numbered(3), positions=np.zeros((3, 2)))
    assert dense(short_range_mask(graph)).all() and dense(hop_mask(graph, 1)).all()
    assert rows(short_range_mask(Graph(numbered(1), positions=np.zeros((1, 2))))) == [[0]]


def test_weights_give_their_links_and_no_distances():
    apart = np.abs(np.subtract.outer(range(61), range(61)))
    for reach, allowed in ((1, 6), (5, 5), (60, 7)):  # a road, an adjacency matrix, and a full one
        listed = apart <= reach
        graph = Graph(numbered(61), np.stack(np.nonzero(listed)), weights=0.9 ** apart[listed])
        mask = dense(short_range_mask(graph))[30]
        assert mask[apart[30] <= allowed].all() and mask.sum() == (16 if reach == 60 else 2 * allowed + 1)
    with pytest.raises(InputError, match="hop mask"):
        distance_mask(graph, 1)


def test_dtw_pairs_shifted_peaks_and_leaves_dead_sensors_alone():
    hour = np.arange(96 * 3)[:, None] / 4 % 24
    # By plain distance, the flat sensor 2 would be nearest to each narrow peak.
    values = 50 + np.array([30, 30, 1, 30, 30, 1]) * np.exp(-(((hour - [8, 8.75, 8, 17, 17.75, 17]) / 0.25) ** 2))
    values[:96, 0] = values[40::96, 1] = values[:, 5] = np.nan
    mask = rows(dtw_mask(series_of(values), 2, progress=False))
    assert [mask[at] for at in (0, 1, 3, 4, 5)] == [[0, 1], [0, 1], [3, 4], [3, 4], [5]]
    assert 5 not in mask[2]


def test_dtw_across_blocks_and_without_times(capsys):
    level = np.random.default_rng(0).uniform(0, 100, 70)
    series = Series(np.tile(level, (10, 1)).astype(np.float32), numbered(70))
    expected = np.abs(level[:, None] - level).argsort(1).argsort(1) < 5
    np.testing.assert_array_equal(dense(dtw_mask(series)), expected)
    assert not capsys.readouterr().err  # progress is for terminals


def test_correlation_is_of_deviations_from_the_daily_profile(monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_CELLS", 40)
    random = np.random.default_rng(0)
    values = random.normal(size=(24 * 9, 4)) @ random.normal(size=(4, 12)) + np.tile(
        random.normal(0, 50, (24, 12)), (9, 1)
    )
    values[random.random(values.shape) < 0.1] = np.nan
    days = values.reshape(9, 24, 12)
    deviation = np.nan_to_num(days - np.nanmean(days, 0)).reshape(-1, 12)
    expected = (-np.corrcoef(deviation.T)).argsort(1).argsort(1) < 4
    np.testing.assert_array_equal(dense(correlation_mask(series_of(values, "1h"), 4)), expected)


@pytest.mark.parametrize("build", [correlation_mask, dtw_mask])
def test_masks_see_only_the_span_given_and_suit_tiny_series(build):
    series = series_of(np.random.default_rng(0).normal(50, 5, (600, 9)))
    span = split_windows(600).train_rows
    changed = replace(series, values=np.concatenate([series.values[:span], series.values[span:, ::-1] * 9]))
    assert rows(build(series.head(span), 3)) == rows(build(changed.head(span), 3)) != rows(build(changed, 3))
    assert rows(build(series_of(series.values[:30, :1]))) == [[0]]
    assert dense(build(series_of(series.values[:30, :3]))).all()


@pytest.mark.parametrize("dense_nodes", [500, 2], ids=["dense", "sparse"])
@pytest.mark.parametrize("seed", range(4))
def test_eigenvectors_of_disconnected_directed_graphs(monkeypatch, dense_nodes, seed):
    monkeypatch.setattr(spectral, "_DENSE_NODES", dense_nodes)
    graph = random_roads(60, 50, seed)
    adjacency = np.zeros((60, 60))
    adjacency[tuple(graph.edges)] = adjacency[tuple(graph.edges[::-1])] = 1
    np.fill_diagonal(adjacency, 0)
    laplacian = csgraph.laplacian(adjacency, normed=True)
    values = np.linalg.eigvalsh(laplacian)
    vectors = laplacian_eigenvectors(graph, 6)
    np.testing.assert_allclose(laplacian @ vectors, vectors * values[values > 1e-9][:6], atol=1e-6)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(6), atol=1e-6)
    assert not vectors[adjacency.sum(1) == 0].any()
    assert (vectors.max(0) >= -vectors.min(0) - 1e-6).all()
    np.testing.assert_array_equal(vectors, laplacian_eigenvectors(graph, 6))


def test_eigenvectors_are_padded_when_there_are_too_few():
    vectors = laplacian_eigenvectors(Graph(numbered(3), np.array([[0], [1]])), 2)
    np.testing.assert_allclose(vectors, [[0.5**0.5, 0], [-(0.5**0.5), 0], [0, 0]], atol=1e-7)
    assert not laplacian_eigenvectors(Graph(numbered(3))).any()
