import hashlib
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pandas as pd
import pytest

from weaver.data import fetch_graph, presets, read_series
from weaver.errors import InputError


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A loopback server with a small stand-in for PEMS03, whose hashes are the expected ones."""
    folder = tmp_path / "mirror" / "PEMS03"
    folder.mkdir(parents=True)
    np.savez(folder / "PEMS03.npz", data=np.arange(240.0).reshape(40, 2, 3))
    (folder / "PEMS03.csv").write_text("from,to,distance\n31,32,1.5\n")
    (folder / "PEMS03.txt").write_text("32\n31\n")
    for path in folder.iterdir():
        content = path.read_bytes()
        digest = hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
        monkeypatch.setitem(presets.HASHES, f"PEMS03/{path.name}", digest)
    monkeypatch.setitem(presets.PRESETS, "pems03", replace(presets.PRESETS["pems03"], shape=(40, 2)))
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder.parent)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("WEAVER_DATA_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield folder
        server.shutdown()


def test_a_preset_is_downloaded_once(mirror):
    series = read_series("PEMS03")
    assert (series.times[0], series.ratios, series.measure) == (pd.Timestamp("2018-09-01"), (6, 2, 2), "flow")
    np.testing.assert_array_equal(series.values[:2], [[np.nan, 3], [6, 9]])
    assert fetch_graph("pems03").with_suffix(".txt").exists()
    np.testing.assert_array_equal(
        read_series(mirror / "PEMS03.npz", series.options.for_new_data()).values, series.values
    )
    (mirror / "PEMS03.npz").unlink()
    np.testing.assert_array_equal(read_series("pems03", series.options).values, series.values)


@pytest.mark.parametrize(("fault", "cause"), [("absent", "404"), ("altered", "hash differs"), ("endless", "larger")])
def test_a_failed_download_says_where_to_put_the_file(mirror, tmp_path, monkeypatch, fault, cause):
    source, target = mirror / "PEMS03.npz", tmp_path / "cache" / "PEMS03" / "PEMS03.npz"
    good = source.read_bytes()
    source.unlink() if fault == "absent" else source.write_bytes(good[:-1])
    if fault == "endless":
        monkeypatch.setattr(presets, "MAX_DOWNLOAD_BYTES", 100)
    with pytest.raises(InputError, match=cause) as caught:
        read_series("pems03")
    assert str(target) in str(caught.value) and not list(target.parent.iterdir())
    target.write_bytes(b"wrong")
    with pytest.raises(InputError, match="not the published file"):
        read_series("pems03")
    target.write_bytes(good)
    assert read_series("pems03").values.shape == (40, 2)


def test_a_preset_checks_its_data(refusal):
    assert "17,856 x 170" in refusal(np.ones((40, 2)), preset="pems08")
    assert "always treat zeros as missing" in refusal(np.ones((40, 2)), preset="pems08", zeros="real")
    assert "choose from metr-la" in refusal(np.ones((40, 2)), preset="pems09")


def test_pems_bay_skips_the_daylight_saving_hour(read, monkeypatch):
    monkeypatch.setitem(presets.PRESETS, "pems-bay", replace(presets.PRESETS["pems-bay"], shape=(52116, 1)))
    series = read(np.ones((52116, 1, 3)), preset="pems-bay")
    assert series.times[-1] == pd.Timestamp("2017-06-30 23:55") and "2017-03-12 02:30" not in series.times
    assert read(pd.DataFrame(series.values, series.times), preset="pems-bay").times.equals(series.times)
