"""Small logs with one correct answer, and access to the kernels and their buffers."""

import random
from itertools import count

import numba

from slatestream import Recommender
from slatestream.state.schema.sizes import CLOCK_QUORUM

START = 1_700_000_000.0
RELEVANCE_ONLY = {"diversity": 0.0, "exploration": 0.0, "novelty": 0.0}


def make_click(user, item, time=START, **more):
    return {"type": "click", "user": user, "item": item, "time": time, **more}


def make_purchase(user, item, value=None, time=START, **more):
    return make_click(user, item, time, **more) | {"type": "purchase", "value": value}


def make_merge(user, source, time=START):
    return {"type": "merge", "user": user, "source": source, "time": time}


def make_rating(user, item, value, time=START):
    return {"type": "rating", "user": user, "item": item, "value": value, "time": time}


def make_item(name, *categories, **more):
    return {"type": "item", "item": name, "categories": categories, "time": START, **more}


def make_impression(user, slate, items, time=START):
    return {"type": "impression", "user": user, "slate": slate, "items": items, "time": time}


def assign_times(events, start=START, step=10.0):
    return [event | {"time": time} for event, time in zip(events, count(start, step))]


def build_recommender(events, **settings):
    recommender = Recommender(**RELEVANCE_ONLY | settings)
    recommender.learn(events)
    return recommender


def make_clustered_events(users=300, size=20, clusters="abcd", seed=0, categories=False):
    """Each user clicks eight items of one cluster, such as a0 to a19."""
    rng = random.Random(seed)
    events = [
        make_item(f"{cluster}{n}", *cluster * categories)
        for cluster in clusters
        for n in range(size)
    ]
    for user in range(users):
        cluster = clusters[user % len(clusters)]
        events += [make_click(f"u{user}", f"{cluster}{n}") for n in rng.sample(range(size), 8)]
    return assign_times(events)


def make_mixed_events(length, seed=0, users=30, items=120):
    """Events of every type, with retries, late times and clicks that name slates."""
    rng, events, slates = random.Random(seed), [], [("u0", "none", ["i0"])]
    for number in range(length):
        user, name = f"u{rng.randrange(users)}", f"i{int(rng.random() ** 2 * items)}"
        time, kinds = START + 40 * number - rng.choice([0, 0, 0, 900]), ["a", "b", "c", "d"]
        match rng.randrange(20):
            case 0 | 1:
                event = make_item(
                    name, *rng.sample(kinds, 2), title=f"{name} ({1950 + number % 70})"
                )
            case 2:
                event = {"type": "item", "item": name, "hidden": rng.random() < 0.3}
            case 3:
                event = {"type": "item", "item": name, "vector": [rng.random() for _ in range(5)]}
            case 4:
                event = {"type": "user", "user": user, "likes": rng.sample(kinds, 1)}
                event["attributes"] = {"country": rng.choice(["fr", "jp"])}
            case 5 if rng.random() < 0.2:
                event = {"type": "forget", "user": user}
            case 6 | 7 | 8:
                slates.append(
                    (user, f"home:{number}", [f"i{n}" for n in rng.sample(range(items), 5)])
                )
                event = make_impression(*slates[-1])
            case 9 | 10 | 11:
                user, slate, shown = rng.choice(slates[-3:])
                event = make_click(user, rng.choice(shown), slate=slate)
            case 12 | 13 | 14:
                event = make_rating(user, name, rng.randint(1, 5))
            case 15 if rng.random() < 0.3:
                event = make_merge(user, f"u{rng.randrange(users + 10)}")
            case 16:
                event = make_purchase(user, name, rng.choice([None, 2.5, 40]))
            case 17 if rng.random() < 0.5:
                user, slate, shown = rng.choice(slates[-6:])
                event = make_purchase(user, rng.choice(shown), 9.5, slate=slate)
            case 18 if rng.random() < 0.5:
                price, stores = rng.choice([None, 1, 2.5, 30]), rng.sample(kinds, rng.randrange(3))
                event = {
                    "type": "item",
                    "item": name,
                    "properties": {"price": price, "stores": stores},
                }
            case _:
                event = make_click(user, name, id=str(rng.randrange(length)))
        if "user" in event and event.keys() & {"item", "items"} and rng.random() < 0.3:
            event["context"] = {"device": rng.choice(kinds)}
        events.append(event | {"time": time})
    return events


def close_windows(recommender, time):
    """Move the clocks to `time`, and return the click ranker's counts of examples and clicks."""
    recommender.learn([make_click(f"closer{n}", "other", time) for n in range(CLOCK_QUORUM)])
    bins = recommender.stats().click_calibration
    return sum(b.count for b in bins), sum(b.observed for b in bins)


def export_state(recommender):
    return recommender.changes(everything=True)


def get_tables(recommender):
    return recommender._tables


def get_workspace(recommender):
    """Return the buffers that the last request wrote."""
    return recommender._workspaces.get_workspace()


def get_candidates(recommender):
    candidates = get_workspace(recommender).candidates
    return candidates.records[: candidates.count]


def wrap_kernel(kernel):
    return numba.njit(lambda *arguments: kernel(*arguments))
