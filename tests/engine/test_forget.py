"""Nothing linkable to a user outlives `forget`, and no late event brings them back."""

import msgspec
import numpy as np
import pytest
import xxhash

from slatestream import Recommender
from tests.engine.support import (
    START,
    build_recommender,
    export_state,
    make_click,
    make_clustered_events,
    make_impression,
    make_item,
)

FORGET = {"type": "forget", "user": "ann", "time": START + 100}


def make_profile(user, **fields):
    return {"type": "user", "user": user, "time": START, **fields}


def get_stored_bytes(recommender):
    return b"".join(row for rows in export_state(recommender).values() for row in rows.values())


def list_attribute_items(recommender):
    tables = recommender._tables
    peers = tables.attributes.rows[: tables.attributes.size]
    return {tables.items.ids[row] for row in peers["keys"][peers["keys"] > 0]}


@pytest.mark.parametrize("removal", ["forget", "replace", "expire"])
def test_a_unique_attribute_goes_with_its_user(removal):
    digest = xxhash.xxh3_64_hexdigest(repr(("mail", "ann@example.org")).encode()).encode()
    events = [make_item("first"), make_profile("ann", attributes={"mail": "ann@example.org"})]
    recommender = build_recommender([*events, make_click("ann", "private")], user_expiry=3_000)
    assert digest in get_stored_bytes(recommender)
    assert list_attribute_items(recommender) == {"private"}
    recommender.learn(
        {
            "forget": [FORGET],
            "replace": [make_profile("ann", attributes={})],
            "expire": [make_click(f"u{n}", "first", START + 60 * n) for n in range(60)],
        }[removal]
    )
    assert digest not in get_stored_bytes(recommender)
    assert not list_attribute_items(recommender)


def test_a_shared_attribute_keeps_only_the_other_users_items():
    events = [
        make_item("first"),
        *(make_profile(u, attributes={"home": "7"}) for u in ("ann", "bob")),
    ]
    recommender = build_recommender(
        [*events, make_click("ann", "hers"), make_click("bob", "his"), FORGET]
    )
    assert list_attribute_items(recommender) == {"his"}


def test_free_text_likes_are_private_and_go_with_their_last_user():
    profiles = [
        make_profile(user, likes=["my-secret"], dislikes=["my-fear"]) for user in ("ann", "cy")
    ]
    recommender = build_recommender([*make_clustered_events(20, categories=True), *profiles])
    assert recommender.user("ann").likes == ["my-secret"]
    public = [recommender.user("u1"), recommender.diffusion(), recommender.stats()]
    assert b"my-" not in msgspec.json.encode(public)
    assert sum(recommender.user("u1").preferences.values()) == pytest.approx(1)
    assert recommender.stats().categories == 4
    recommender.learn([FORGET])
    assert recommender.user("cy").dislikes == ["my-fear"]
    recommender.learn([make_profile("cy", likes=["a"])])
    assert b"my-secret" not in get_stored_bytes(recommender)
    recommender.forget("cy")
    assert b"my-" not in get_stored_bytes(recommender)


def test_a_like_counts_once_its_category_has_an_item():
    events = [
        make_profile("ann", likes=["tea"]),
        make_item("x", "cake"),
        make_item("y", "tea"),
        make_item("z", "cake"),
    ]
    assert build_recommender(events).recommend("ann", 1).items == ["y"]


def test_the_retry_window_keeps_nothing_of_what_a_forgotten_user_did():
    def get_digests(name):
        events = [
            make_click("ann", name, id="1"),
            make_click("ann", name, START + 1, slate="s"),
            FORGET,
        ]
        page = build_recommender(events)._tables.retries.rows[0]
        return page["digests"].tolist(), np.count_nonzero(page["owners"])

    assert get_digests("one") == get_digests("another")
    assert get_digests("one")[1] == 0


def test_unsampled_impressions_are_erased():
    flood = [make_click("ann", "x", START) for _ in range(2_100)]
    recommender = build_recommender(
        [*flood, make_impression("ann", "s", ["a", "b"]), make_impression("ann", "t", ["a"])]
    )
    pages = recommender._tables.impression_pages
    assert np.count_nonzero(pages.rows["impressions"]["slate"]) == 3
    recommender.learn([FORGET])
    assert not any(pages.rows["impressions"].tobytes())
    assert recommender.stats().unlearned_by_user == {}


LATE = [
    make_click("ann", "a", START + 99),
    make_impression("ann", "s", ["a"], START + 50),
    make_profile("ann", likes=["tea"]),
]


@pytest.mark.parametrize("event", LATE)
@pytest.mark.parametrize("was_known", [True, False])
def test_an_event_dated_before_the_forget_is_dropped(event, was_known, tmp_path):
    build_recommender([make_item("a"), *[make_click("ann", "b")] * was_known, FORGET]).save(
        tmp_path / "model"
    )
    recommender = Recommender.load(tmp_path / "model", seed=5)
    assert recommender.recommend("ann", pending=[event]) == recommender.recommend("ann")
    assert recommender.learn([event]) == 0
    assert recommender.user("ann") is None and recommender.stats().dropped["forgotten"] == 1


def test_a_retry_stamped_on_arrival_does_not_bring_the_user_back():
    event = {"type": "click", "user": "ann", "item": "a", "id": "1"}
    recommender = build_recommender([event])
    recommender.forget("ann")
    assert recommender.learn([event, event | {"user": "bob"}]) == 1
    assert recommender.user("ann") is None


def test_a_user_who_returns_starts_again_without_their_late_events():
    returned = make_click("ann", "new", START + 101)
    recommender = build_recommender(
        [make_click("ann", "old"), FORGET, returned, make_click("ann", "old", START + 1)]
    )
    assert [entry.item for entry in recommender.user("ann").history] == ["new"]


def test_a_pending_forget_drops_the_pending_events_dated_before_it():
    recommender = build_recommender([make_click("ann", "a"), make_click("bob", "b")])
    assert len(recommender.recommend("ann", pending=[FORGET, LATE[0]]).items) == 2
