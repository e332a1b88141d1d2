"""`Recommender.search`."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slatestream import InputError, Recommender

TITLES = {
    "1": "Matrix, The (1999)",
    "2": "Matrix Reloaded, The (2003)",
    "3": "Star Wars: Episode V - The Empire Strikes Back (1980)",
    "4": "Amélie (2001)",
    "5": "Spider-Man (2002)",
    "6": "Schindler's List (1993)",
    "7": "千と千尋の神隠し",
    "8": "Mustard 1",
    "9": "Straße nach Łódź",
    "10": "Superman",
    "SKU-77/b": "Apple苹果手机",
}


def build_recommender(titles, clicked=()):
    recommender = Recommender()
    recommender.learn([{"type": "item", "item": i, "title": title} for i, title in titles.items()])
    recommender.learn(
        [{"type": "click", "user": f"u{n}", "item": i} for n, i in enumerate(clicked)]
    )
    return recommender


def find_ids(recommender, text, k=20):
    return [view.item for view in recommender.search(text, k)]


@pytest.fixture(scope="module")
def films():
    return build_recommender(TITLES, ["2", "2", "8", "8", "8"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The Matrix", ["1", "2"]),
        ("matr", ["2", "1"]),
        ("1999 MATRIX", ["1"]),
        ("star wars empire", ["3"]),
        ("empire, star  wa", ["3"]),
        ("emp star", []),
        ("amelie", ["4"]),
        ("AME\u0301L", ["4"]),
        ("spiderman", ["5"]),
        ("man spider", ["5"]),
        ("super-man", ["10"]),
        ("schindlers list", ["6"]),
        ("神隠し 千尋", ["7"]),
        ("手机 apple", ["SKU-77/b"]),
        ("lodz strasse", ["9"]),
        ("sku77", ["SKU-77/b"]),
        ("star", ["3", "8"]),
        ("/", ["SKU-77/b"]),
        (".*", []),
        ("\ud800", []),
    ],
)
def test_matches_and_their_order(text, expected, films):
    assert find_ids(films, text) == expected


def test_the_exact_id_is_first_and_k_is_a_limit(films):
    assert find_ids(films, "1", 2) == ["1", "8"]
    assert find_ids(films, "", 2) == ["8", "2"]
    assert find_ids(Recommender(), "a") == []
    with pytest.raises(InputError, match="text"):
        films.search(None)


def test_a_change_reaches_the_next_search_of_a_learner_and_a_replica():
    learner = build_recommender({"a": "Red mug", "b": "Red cup"})
    replica = Recommender.restore(learner.changes())
    assert find_ids(learner, "red") == find_ids(replica, "red") == ["b", "a"]
    learner.learn([{"type": "item", "item": "a", "title": "Blue mug"}])
    learner.learn([{"type": "click", "user": "u", "item": "red-9"}])
    replica.apply(learner.changes())
    for recommender in (learner, replica):
        assert find_ids(recommender, "red") == ["red-9", "b"]
        assert find_ids(recommender, "mug blue") == ["a"]


@settings(max_examples=60, deadline=None)
@given(st.lists(st.text(max_size=8), min_size=1, max_size=4), st.integers(0, 4), st.integers(0, 8))
def test_every_substring_is_found(titles, start, stop):
    text, recommender = titles[0][start:stop], build_recommender(dict(enumerate(titles)))
    expected = {str(n) for n, title in enumerate(titles) if text.casefold() in title.casefold()}
    assert expected <= set(find_ids(recommender, text))
