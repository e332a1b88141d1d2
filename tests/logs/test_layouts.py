"""Public data sets' layouts, catalogues and downloads, all on files made up here."""

import hashlib
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import polars as pl
import pytest

from slatestream import InputError, limits
from slatestream.events import Item
from slatestream.logs import ReadOptions, read_log

TITLE = "Café, The (1999)"
FLAGS = "|".join("1" if genre in (1, 5) else "0" for genre in range(19))
DAT = "1::20::4::900000000\n2::20::3::900000005\n"
LAYOUTS = {
    "100k": {
        "u.data": DAT.replace("::", "\t"),
        "ua.base": "1\t20\t4\t900000000\n",
        "u.item": f"20|{TITLE}|01-Jan-1999||http://example.org|{FLAGS}\n".encode("latin-1"),
    },
    "1m": {
        "ratings.dat": DAT,
        "users.dat": "1::F::1::10::48067\n",
        "movies.dat": f"20::{TITLE}::Action|Comedy\n".encode("latin-1"),
    },
    "10m": {
        "ratings.dat": DAT,
        "tags.dat": "1::20::fun::900000000\n",
        "movies.dat": f'20::{TITLE}::Action|Comedy\n21::"Open (2001)::Drama\n',
    },
    "25m": {
        "ratings.csv": "userId,movieId,rating,timestamp\r\n" + DAT.replace("::", ","),
        "tags.csv": "userId,movieId,tag,timestamp\n1,20,fun,900000000\n",
        "movies.csv": f'movieId,title,genres\n20,"{TITLE}",Action|Comedy|(no genres listed)\n',
    },
    "recbole": {
        "films.inter": "user_id:token\titem_id:token\trating:float\ttimestamp:float\n"
        + DAT.replace("::", "\t"),
        "films.item": "item_id:token\tmovie_title:token_seq\tclass:token_seq\n"
        f"20\t{TITLE}\tAction Comedy\n",
    },
    "an export": {
        "day1.csv": "user,sku,stars,ts\n1,20.0,4,900000000\n",
        "day2.csv": "user,sku,stars,ts\n2,20,3,900000005\n",
        "day3.csv": "",
        "users.csv": "user,name\n1,A\n",
        "categories.csv": "id,name\n20,Shoes\n",
        "products.json": f'[{{"id": 20, "name": "{TITLE}", "categories": ["Action", "Comedy"]}}]',
    },
}
ROWS = [("1", "20", 900000000, 4, 1), ("2", "20", 900000005, 3, 1)]
FILM = Item(item="20", title=TITLE, categories=["Action", "Comedy"])


@pytest.fixture
def write_layout(write_file, tmp_path):
    def write_layout(layout, as_zip):
        for name, content in LAYOUTS[layout].items():
            write_file(content, f"data/set/{name}")
        write_file("Terms of use", "data/set/README.txt")
        if as_zip:
            return shutil.make_archive(tmp_path / "site/ml-1m", "zip", tmp_path / "data")
        return tmp_path / "data"

    return write_layout


@pytest.mark.parametrize("as_zip", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout(layout, as_zip, write_layout):
    log = read_log(write_layout(layout, as_zip), ReadOptions(strict=True))
    assert (log.interactions.rows(), log.catalogue["20"]) == (ROWS, FILM)


def test_movielens_rows_are_known_under_any_name(read_content):
    assert read_content(DAT).interactions.rows() == ROWS


def test_movietweetings_runs_to_ten(write_file):
    log = read_log(
        write_file("1::0104257::8::1364690142\n2::0104257::9::1364690143\n", "ratings.dat")
    )
    assert (log.rating_scale, log.items) == (10, ["0104257"])


def test_jodie_features_run_past_the_header(read_content):
    header = "user_id,item_id,timestamp,state_label,comma_separated_list_of_features\n"
    log = read_content(header + "0,0,0.0,0,0.1,-0.2,0.3\n1,0,36.0,0,0.5,0.1,0.9\n", strict=True)
    assert log.interactions.rows() == [("0", "0", 0, None, 1), ("1", "0", 36, None, 1)]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"movies.csv": "movieId,title\n1,A\n"}, "holds no log.*movies.csv"),
        ({"a/ratings.dat": DAT, "b/ratings.dat": DAT}, "different logs"),
        ({"a.csv": "user,item,time\n1,2,3", "b.csv": "user,item,tag\n1,2,3"}, "different logs"),
    ],
)
def test_directory_without_one_log(files, message, write_file, tmp_path):
    for name, content in files.items():
        write_file(content, name)
    with pytest.raises(InputError, match=message):
        read_log(tmp_path)


@pytest.mark.parametrize(
    "cell",
    [
        "Action|Comedy",
        "Action, Comedy",
        '[""Action"", ""Comedy""]',
        "['Action', 'Comedy']",
        "{Action,Comedy}",
        "Action||Comedy|Action",
    ],
)
def test_catalogue_categories(cell, read_content, write_file):
    items = write_file(f'StockCode,Name,Category\n20.0,"{TITLE}","{cell}"\n', "items.csv")
    assert read_content(DAT, catalogue=str(items)).catalogue == {"20": FILM}


def test_catalogue_in_parquet_beside_the_log(write_file, tmp_path):
    items = pl.DataFrame({"id": [20], "title": [TITLE], "genres": [["Action", "Comedy"]]})
    items.write_parquet(tmp_path / "items.parquet")
    assert read_log([write_file(DAT), tmp_path / "items.parquet"]).catalogue == {"20": FILM}


def test_catalogue_columns_by_flag_and_a_missing_item(read_content, write_file):
    items = write_file(f'ref;label;aisle\n20;"{TITLE}";Action,Comedy\n', "items.csv")
    flags = {"item": "ref", "title": "label", "categories": "aisle", "catalogue": str(items)}
    log = read_content("user,ref,time\nu,20,1\nu,21,2\n", **flags)
    assert log.catalogue == {"20": FILM}
    assert "The catalogue lacks 1 of 2 items, such as '21'." in log.notes


def test_catalogue_in_the_logs_own_rows(read_content):
    log = read_content(f'user,item,time,title,category\nu,20,1,"{TITLE}",Action|Comedy\nv,20,2,,\n')
    assert log.catalogue == {"20": FILM}


def test_catalogue_is_cut_to_the_limits(read_content):
    log = read_content(
        f"user,item,time,title,genres\nu,i,1,{'t' * 5000},{'|'.join(map(str, range(99)))}"
    )
    assert len(log.catalogue["i"].title) == limits.MAX_TITLE_LENGTH
    assert len(log.catalogue["i"].categories) == limits.MAX_CATEGORIES


@pytest.fixture
def request_paths(tmp_path, monkeypatch):
    """Serve the directory `site` on loopback instead of GroupLens, and list the request paths."""
    paths = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            paths.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "site")) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("SLATESTREAM_MOVIELENS_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("SLATESTREAM_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        yield paths
        server.shutdown()


def test_name_is_downloaded_once_with_its_terms(request_paths, write_layout, capsys):
    write_layout("1m", as_zip=True)
    assert read_log("ml-1m").interactions.rows() == ROWS
    shown = capsys.readouterr()
    assert "Commercial use needs GroupLens's permission" in shown.err
    assert shown.out == ""
    assert read_log("ml-1m").catalogue["20"] == FILM
    assert request_paths == ["/ml-1m.zip.md5", "/ml-1m.zip"]
    assert "no checksum is verified" in shown.err


@pytest.mark.parametrize("name", ["ml-1m", "ml-20m"])
def test_failed_download_keeps_nothing(name, request_paths, write_file, tmp_path):
    write_file("<html>Sign in</html>", "site/ml-1m.zip")
    with pytest.raises(InputError, match=f"could not download .*{name}.zip"):
        read_log(name)
    assert list((tmp_path / "cache").iterdir()) == []


def test_local_directory_comes_before_a_download(request_paths, write_file):
    write_file(DAT, "ml-1m/ratings.dat")
    assert (len(read_log("ml-1m")), request_paths) == (2, [])


@pytest.mark.parametrize("template", ["MD5 (ml-1m.zip) = {}\n", "{}  ml-1m.zip\n"])
def test_published_checksum_is_verified(
    template, request_paths, write_layout, write_file, tmp_path
):
    content = Path(write_layout("1m", as_zip=True)).read_bytes()
    write_file(template.format("0" * 32), "site/ml-1m.zip.md5")
    with pytest.raises(InputError, match=r"could not download .*MD5 hash .* does not match"):
        read_log("ml-1m")
    assert list((tmp_path / "cache").iterdir()) == []
    write_file(template.format(hashlib.md5(content).hexdigest()), "site/ml-1m.zip.md5")
    assert read_log("ml-1m").interactions.rows() == ROWS


def test_headerless_ratings_that_begin_with_an_asin(read_content):
    log = read_content("B00ABCDE12,A1XYZ,5.0,1400000000\n0123456789,A2XYZ,3.0,1400000001\n")
    assert (log.users, log.items) == (["A1XYZ", "A2XYZ"], ["0123456789", "B00ABCDE12"])
