"""The reference models resolve merged ids as the engine does."""

import random

from slatestream import Recommender
from slatestream.config import Settings
from slatestream.events import Click, Forget, Merge
from slatestream.reference.counting import Counting
from slatestream.reference.history import History


def test_each_id_has_the_history_that_the_engine_gives_it():
    rng, users = random.Random(0), [f"u{n}" for n in range(8)]
    recommender, history = Recommender(), History(5)
    for time in range(150):
        user, source = rng.choices(users, k=2)
        if (draw := rng.random()) < 0.3:
            history.merge_users(event := Merge(user=user, source=source, time=time))
        elif draw < 0.4:
            event = Forget(user=user, time=time)
            history.forget_user(user)
        else:
            history.add_interaction(event := Click(user=user, item=f"i{time}", time=time))
        recommender.learn([event])
        for user in users:
            items = [history.item_ids[item] for item in history.get_user_events(user).items]
            view = recommender.user(user)
            assert items[::-1] == ([entry.item for entry in view.history] if view else [])


def test_counting_interleaves_the_merged_histories():
    clicks = [("u", "a"), ("anon", "b"), ("u", "c"), ("anon", "d"), ("other", "e"), ("other", "e")]
    merged, expected = Counting(Settings(repeats=True)), Counting(Settings(repeats=True))
    merged.learn([Click(user=u, item=item, time=n) for n, (u, item) in enumerate(clicks)])
    merged.learn([Merge(user="u", source="anon", time=6)])
    expected.learn(
        [Click(user=u.replace("anon", "u"), item=i, time=n) for n, (u, i) in enumerate(clicks)]
    )
    assert merged.recommend("anon") == expected.recommend("u") == ["d", "c", "b", "a", "e"]
