"""A replica's view of the events that no checkpoint holds yet."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slatestream import Recommender
from slatestream.events import parse_events
from slatestream.server.live_model import LiveModel
from slatestream.server.observer import WorkerObserver
from slatestream.server.pending_events import MAX_PENDING_PER_USER
from slatestream.server.reports import Meters
from slatestream.state.backends.base import Position
from slatestream.streams.batch import Batch
from tests.server.support import (
    START,
    build_expected_recommender,
    make_catalogue,
    make_click,
    make_events,
)


@pytest.mark.parametrize("late_count", [1, MAX_PENDING_PER_USER + 1])
def test_a_pending_forget_hides_the_user_however_many_late_events_follow(late_count: int) -> None:
    recommender, user = build_expected_recommender(make_events(300)), "user-1"
    replica = LiveModel(recommender, WorkerObserver(), Meters())
    forget = {"type": "forget", "user": user, "time": START + 10}
    events = parse_events([forget, *[make_click(user, "item-0")] * late_count], rating_scale=5)
    replica.process_batch(
        Batch(events, 0.0, [("events/0", offset) for offset in range(len(events))])
    )
    slate = recommender.recommend(user, pending=replica.get_pending_events(user), exploration=0)
    assert slate.items == recommender.recommend("unknown", exploration=0).items
    assert slate.items != recommender.recommend(user, exploration=0).items
    assert replica.is_forgotten(user, events[-1])


IDS = st.sampled_from("abcd")
IDENTITY_STEPS = st.lists(
    st.tuples(
        st.sampled_from(["click", "click", "merge", "merge", "forget"]),
        IDS,
        IDS,
        st.sampled_from([0, 0, 0, 3]),
    ),
    max_size=14,
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(IDENTITY_STEPS, st.integers(0, 14), st.integers(0, 14))
def test_a_replica_resolves_ids_as_the_learner_does(
    steps: list[tuple[str, str, str, int]], first_offset: int, second_offset: int
) -> None:
    """Each click is on its own item, so the eligible items show whose history an id has."""
    records = [
        {
            "type": kind,
            "user": user,
            "source": source,
            "item": f"item-{n}",
            "time": START + n - delay,
        }
        for n, (kind, user, source, delay) in enumerate(steps)
    ]
    events = parse_events(records, rating_scale=5)

    def build_engine(offset: int) -> Recommender:
        engine = Recommender(repeats=False)
        engine.learn([*make_catalogue(15), *events[:offset]])
        return engine

    learner = LiveModel(build_engine(len(events)), WorkerObserver(), Meters())
    replica = LiveModel(build_engine(0), WorkerObserver(), Meters())
    replica.process_batch(Batch(events, 0.0, [("events/0", n) for n in range(len(events))]))
    for offset in sorted([first_offset, second_offset]):
        replica.advance_to_checkpoint(build_engine(offset), Position({"events/0": offset}))
        assert replica.pending_count == len(events[offset:])
        for user in "abcd":
            assert replica.resolve_user(user).user_id == learner.resolve_user(user).user_id
            assert replica.is_forgotten(user) == learner.is_forgotten(user)
            slate = replica.recommender.recommend(
                user, 15, pending=replica.get_pending_events(user)
            )
            assert set(slate.items) == set(learner.recommender.recommend(user, 15).items)
