"""`slatestream export`."""

import csv
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from slatestream import InputError, Recommender
from slatestream.cli import export_tables
from tests.server.support import START, make_click

SCENARIOS = {"cheap": {"k": 2, "filter": {"price": {"$lt": 5}}}}


@pytest.fixture
def recommender(run_command, monkeypatch):
    monkeypatch.setattr(export_tables, "IDS_PER_BATCH", 7)
    recommender = Recommender(scenarios=SCENARIOS, repeats=True)
    items = [{"type": "item", "item": f"i{n}", "properties": {"price": n}} for n in range(20)]
    clicks = [make_click(f"u{n % 30}", f"i{n % 2 * 10 + n % 7}", START + n) for n in range(900)]
    recommender.learn([item | {"time": START} for item in items] + clicks)
    recommender.learn([{"type": "merge", "user": "u0", "source": "u2", "time": START + 900}])
    recommender.forget("u1")
    recommender.save("shop.slate")
    return recommender


def group_items(rows, key, name):
    return dict(rows.group_by(key).agg(pl.col(name).sort_by("rank")).iter_rows())


@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_tables_hold_what_the_library_returns(format, recommender, run_command):
    printed = run_command(f"export shop.slate out -k 3 --format {format}")
    read = pl.read_parquet if format == "parquet" else pl.read_csv
    tables = {path.stem: read(path) for path in Path("out").iterdir()}
    assert len(tables) == len(printed.splitlines()) == 4
    users, items = recommender.list_users(), recommender.list_items()
    assert users == sorted(f"u{n}" for n in range(30) if n not in (1, 2))
    slates = {user: recommender.recommend(user, 3) for user in users}
    assert tables["slates"].drop("score").rows() == [
        (user, rank, item, slate.id)
        for user, slate in slates.items()
        for rank, item in enumerate(slate.items, 1)
    ]
    scores = [score for slate in slates.values() for score in slate.scores]
    assert tables["slates"]["score"].to_list() == pytest.approx(scores)
    similar = {item: recommender.similar(item, 3).items for item in items}
    assert group_items(tables["similar"], "item", "similar_item") == similar
    for name, ids, expected in (
        ("user", users, recommender.user_vectors(users)),
        ("item", items, recommender.vectors(items)),
    ):
        rows = tables[f"{name}_embeddings"]
        assert rows.drop_in_place(name).to_list() == ids
        vectors = rows["embedding"].to_numpy() if format == "parquet" else rows.to_numpy()
        np.testing.assert_allclose(vectors, expected, atol=1e-6)


def test_a_user_vector_is_nearest_to_that_users_items(recommender):
    vectors = recommender.user_vectors(["u4", "u5", "u2", "u0", "unknown"])
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), [1, 1, 1, 1, 0], atol=1e-5)
    np.testing.assert_array_equal(vectors[2], vectors[3])
    even, odd = (recommender.vectors([f"i{n + m}" for m in range(7)]).mean(0) for n in (0, 10))
    assert vectors[0] @ (even - odd) > vectors[1] @ (even - odd)


def test_a_scenario_and_one_table(recommender, run_command):
    run_command("export shop.slate out --scenario cheap --table slates")
    assert [path.name for path in Path("out").iterdir()] == ["slates.parquet"]
    rows = pl.read_parquet("out/slates.parquet")
    assert len(rows) == 2 * 28
    assert set(rows["item"]) <= {f"i{n}" for n in range(5)}
    assert rows["slate"].str.starts_with("cheap:").all()


def test_csv_text_is_not_a_formula(run_command):
    ids = ["=1+1", "+1", "-a", "@b", " =c", "\td", "'e", "-5", 'f,"g"\n=h']
    recommender = Recommender(repeats=True)
    recommender.learn([make_click(name, name) for name in ids])
    recommender.save("shop.slate")
    run_command("export shop.slate out --format csv")
    expected = {f"'{name}" for name in ids[:-2]} | {*ids[-2:]}
    for path in Path("out").iterdir():
        with path.open(newline="") as file:
            rows = list(csv.DictReader(file))
        for column in rows[0].keys() & {"user", "item", "similar_item"}:
            assert {row[column] for row in rows} == expected
    run_command("export shop.slate out --table slates")
    assert set(pl.read_parquet("out/slates.parquet")["user"]) == set(ids)


@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_an_empty_model_gives_empty_tables(format, run_command):
    Recommender().save("empty.slate")
    assert run_command(f"export empty.slate out --format {format}").count("Wrote 0 rows") == 4
    read = pl.read_parquet if format == "parquet" else pl.read_csv
    assert read(f"out/slates.{format}").columns == ["user", "rank", "item", "score", "slate"]


def test_a_failure_leaves_the_earlier_files(recommender, run_command, monkeypatch):
    run_command("export shop.slate out -k 2")
    earlier = {path: path.read_bytes() for path in Path("out").iterdir()}

    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Recommender, "vectors", raise_disk_full)
    with pytest.raises(InputError, match="cannot write to out: No space left"):
        run_command("export shop.slate out -k 3")
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == earlier


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.slate out", "cannot read missing.slate"),
        ("shop.slate out -k 0", "k: expected"),
        ("shop.slate out --scenario home", "'home' is unknown; the settings have cheap"),
        ("shop.slate shop.slate", "cannot write to shop.slate"),
    ],
)
def test_invalid_arguments(arguments, message, recommender, run_command):
    with pytest.raises(InputError, match=message):
        run_command(f"export {arguments}")
    assert not Path("out").exists()
