"""A context, such as the device, changes what is recommended."""

import random

import pytest

from tests.engine.support import assign_times, build_recommender, make_click


@pytest.mark.parametrize("depends_on_user", [False, True])
def test_a_context_selects_the_items_that_are_chosen_in_it(depends_on_user):
    """With `depends_on_user`, no item is more popular on either device, so a bias cannot help."""

    def get_group(user, device):
        kind = user % 2 if depends_on_user else 0
        return "ab"[(kind + (device == "mobile")) % 2]

    rng, events = random.Random(0), []
    for user in range(2_500):
        events += [make_click(f"u{user}", f"{'xy'[user % 2]}{n}") for n in rng.sample(range(8), 2)]
        device = rng.choice(["mobile", "desktop"])
        item = f"{get_group(user, device)}{rng.randrange(20)}"
        events.append(make_click(f"u{user}", item, context={"device": device, "request": user}))
    recommender = build_recommender(assign_times(events))
    for user, history in enumerate((["x0", "x1"], ["y0", "y1"])):
        for device in ("mobile", "desktop"):
            listed = [f"{group}{n}" for group in "ab" for n in range(20)]
            slate = recommender.rerank(
                None, listed, 10, history=history, context={"device": device}
            )
            assert sum(item[0] == get_group(user, device) for item in slate.items) >= 9
