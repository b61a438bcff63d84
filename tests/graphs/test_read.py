import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from weaver.data.series import numbered
from weaver.errors import InputError
from weaver.graphs import read_graph, short_range_mask

SENSORS = ("30", "007", "10", "20")
ROAD = np.array([[0, 0, 0, 2.5], [0, 0, 1.5, 0], [0, 1.5, 0, 7], [2.5, 0, 7, 0]])  # 007 - 10 - 20 - 30


@pytest.fixture
def read(tmp_path):
    def read(content, sensors=SENSORS, name="graph.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_graph(tmp_path / name, sensors)

    return read


@pytest.mark.parametrize(
    "content",
    [
        "from,to,cost\n007,10,1.5\n10,20,7\n20,30,2.5\n",
        "007,10,1.5\n10,20,7\n20,30,2.5\n20,30,2.5\n30,20,9\n10,10,0\n",
        "from,to,distance\r\r\n007,10,1.5\r\r\n10,20,7\r\r\n20,30,2.5\r\r\n",
        "Road links\n\nLength (km);Source;Target;\n1,5;007;10;\n7;10;20;\n2,5;20;30;\n;;;\n",
        ",from,to,cost\n0,007,10.0,1.5\n1,10,20.0,7\n2,20,30.0,2.5\n",
        "a,b,c\n007,10,1.5\n10,20,7\n20,30,2.5\n",
        "1 2 1.5\n2 3 7\n3 0 2.5\n",
    ],
    ids=["plain", "no header", "cr cr lf", "resaved", "from pandas", "other names", "by position"],
)
def test_edge_lists(read, content):
    graph = read(content)
    assert graph.kind == "roads" and graph.lengths is not None
    np.testing.assert_allclose(graph.undirected.toarray(), ROAD)


@pytest.mark.parametrize("header", ["", "source,target\n"])
def test_edges_between_names(read, header):
    assert read(header + "a,b\nb,c\n", ["c", "b", "a"]).edges.tolist() == [[2, 1], [1, 0]]


def test_ids_for_a_series_that_has_none(read, tmp_path):
    assert read("1,2\n2,3\n", numbered(3)).edges.tolist() == [[0, 1], [1, 2]]
    content = "from,to,cost\n007,10,1.5\n10,20,7\n20,30,2.5\n"
    with pytest.raises(InputError, match=r"graph\.txt"):
        read(content, numbered(4))
    (tmp_path / "graph.txt").write_text("\r\n".join(SENSORS))
    np.testing.assert_allclose(read(content, numbered(4)).undirected.toarray(), ROAD)


@pytest.mark.parametrize(
    ("header", "loop", "scale", "are_weights"),
    [("", "", 0.1, True), ("", "", 1, False), ("", "10,10,0\n", 0.1, False), ("from,to,weight\n", "", 1, True)],
)
def test_weights_are_not_distances(read, header, loop, scale, are_weights):
    graph = read(f"{header}007,10,{1.5 * scale}\n10,20,{7 * scale}\n20,30,{2.5 * scale}\n{loop}")
    assert (graph.weights is not None, graph.lengths is None) == (are_weights, are_weights)
    assert graph.nearest(1)[0][2, 0] == (3 if are_weights else 1)


@pytest.mark.parametrize("ids", [SENSORS, tuple("wxyz")])
@pytest.mark.parametrize(("header", "index"), [(True, True), (True, False), (False, True), (False, False)])
def test_matrices_in_text(read, ids, header, index):
    matrix = pd.DataFrame(ROAD, ids, ids)
    if header or index:
        matrix = matrix.iloc[::-1, ::-1]
    np.testing.assert_allclose(read(matrix.to_csv(header=header, index=index), ids).undirected.toarray(), ROAD)


def test_a_matrix_in_npy(tmp_path):
    np.save(tmp_path / "a.npy", ROAD > 0)
    np.testing.assert_array_equal(read_graph(tmp_path / "a.npy", SENSORS).adjacency.toarray(), ROAD > 0)


@pytest.mark.parametrize("protocol", [0, 2, 4, 5])
def test_dcrnn_pickles(read, protocol):
    weights = np.asfortranarray(np.triu(ROAD) / 10 + np.eye(4), ">f4")
    content = pickle.dumps([list(SENSORS), dict(zip(SENSORS, np.arange(4), strict=True)), weights], protocol)
    graph = read(content, SENSORS[::-1], "adj.pkl")
    np.testing.assert_allclose(graph.adjacency.toarray(), ROAD[::-1, ::-1] / 10, 1e-6)


def test_pickles_run_no_code(read, tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    for content in (pickle.dumps([Touch()]), pickle.dumps(np.array([{}, {}])), pickle.dumps(ROAD)[:-9], b"text"):
        with pytest.raises(InputError, match="pickle"):
            read(content, name="adj.pkl")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "row",
    ["index,sensor_id,latitude,longitude|0,{},{},-118.5", "ID,Lng,Lat|{},-118.5,{}", "|{},{},-118.5", "|{},-118.5,{}"],
)
def test_coordinates(read, row):
    header, row = row.split("|")
    rows = [row.format(name, 34.5 + at) for at, name in enumerate([*sorted(SENSORS), "99"])]
    positions = read("\n".join([header, *rows])).positions
    np.testing.assert_allclose(np.linalg.norm(positions - positions[1], axis=1), [333.6, 0, 111.2, 222.4], atol=0.1)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("from,to\n007,10\n10,20\n20,31\n", "lacks the sensors '30' and has the unknown sensors '31'"),
        ("from,to\n007,10\n10,20\n20,30\n30,40\n", "unknown sensors '40'"),
        ("from,to\n007,10\n", "lacks the sensors '30', '20'"),
        ("id,lat,lon\n007,1,1\n10,1,2\n20,1,3\n", "lacks the sensors '30'"),
        ("id,lat,lon\n007,1,1\n10,1,2\n20,1,3\n30,,\n", "'30' have empty or impossible coordinates"),
        ("id,lat,lon\n007,1,1\n10,1,2\n20,1,3\n30,1,4\n30,2,2\n", "'30' more than once"),
        ("from,to,cost\n007,10,NaN\n10,20,7\n20,30,2.5\n", "'007', '10' has an empty or negative"),
        ("from,to,cost\n007,10,about 2\n10,20,7\n20,30,2.5\n", "'about 2' in column 'cost'"),
        ("007,10,about 2\n10,20,7\n20,30,2.5\n", "'about 2' in its first edge"),
        ("0,1,0,0,0\n" * 5, "has 5 nodes, but the series has 4"),
        ("from,to,cost\n", "no rows"),
        ("007\n10\n20\n30\n", "no edge list"),
        ("", "empty"),
    ],
)
def test_a_graph_that_does_not_fit_is_refused(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


@pytest.mark.parametrize(
    ("path", "size", "kind", "allowed"),
    [
        ("PEMS08/PEMS08.csv", 170, "roads", 72),
        ("graphs/PEMS03.csv", 358, "roads", 19),
        ("graphs/PEMS04.csv", 307, "roads", 23),
        ("graphs/PEMS07.csv", 883, "roads", 13),
        ("METR-LA/adj_mx.pkl", 207, "links", 14),
        ("METR-LA/graph_sensor_locations.csv", 207, "coordinates", 16),
        ("graphs/graph_sensor_locations_bay.csv", 325, "coordinates", 16),
        ("graphs/ca_meta.csv", 8600, "coordinates", 16),
    ],
)
def test_real_graphs(shared_data, path, size, kind, allowed):
    graph = read_graph(shared_data / path, numbered(size))
    assert (graph.kind, round(int(short_range_mask(graph).to_dense().count_nonzero()) / size)) == (kind, allowed)


def test_real_distance_table_for_some_of_its_sensors(shared_data):
    sensors = list(pd.read_csv(shared_data / "as-saved/pems-bay-march.csv", nrows=1).columns[1:])
    graph = read_graph(shared_data / "graphs/distances_bay_2017.csv", sensors)
    assert graph.kind == "distances" and graph.adjacency.nnz < 3 * len(sensors) < graph.undirected.nnz


def test_libcity_graphs(read):
    rel = "rel_id,type,origin_id,destination_id,cost\n0,geo,007,10,1.5\n1,geo,10,20,7\n2,geo,20,30,2.5\n"
    assert sorted(read(rel, name="a.rel").lengths) == [1.5, 2.5, 7]
    geo = 'geo_id,type,coordinates\n007,Point,"[10.5, 50]"\n10,Point,"[11,50]"\n20,Point,"[12,51]"\n'
    plain = "id,lat,lon\n007,50,10.5\n10,50,11\n20,51,12\n30,52,-1\n"
    line = '30,LineString,"[[-2,51],[0,53]]"\n'
    np.testing.assert_allclose(read(geo + line, name="a.geo").positions, read(plain).positions)
    with pytest.raises(InputError, match="'30' have empty"):
        read(geo + "30,Point,[]\n", name="a.geo")


@pytest.mark.parametrize("protocol", [0, 2])
def test_a_pickle_with_converted_line_ends(read, protocol):
    saved = pickle.dumps([list(SENSORS), {}, ROAD], protocol)
    converted, original = read(saved.replace(b"\n", b"\r\n"), name="a.pkl"), read(saved, name="b.pkl")
    np.testing.assert_array_equal(converted.edges, original.edges)
    assert sorted(converted.lengths) == [1.5, 1.5, 2.5, 2.5, 7, 7]


def test_advice_names_no_option_that_graphs_lack(read):
    for content in ("from;to;cost\n007;10;1,234\n10;20;7\n20;30;2\n", "from,to\nC\u00f4te,10\n".encode("cp1252")):
        with pytest.raises(InputError, match=r"write it as 1234|save it as CSV in UTF-8") as caught:
            read(content)
        assert "--" not in str(caught.value)
