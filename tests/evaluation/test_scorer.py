"""Online test-then-train evaluation, compared with replay."""

import math
from itertools import batched

import msgspec
import pytest

from slatestream import Recommender, Settings
from slatestream.evaluation.online import baseline
from slatestream.evaluation.online.quality import QualityWindow
from slatestream.evaluation.online.sampling import AdaptiveSampler, hash_request
from slatestream.evaluation.online.scorer import OnlineScorer
from slatestream.events import Click, Impression, Item, Merge, Purchase, Rating
from slatestream.logs import read_log
from slatestream.reference.baselines import Trending
from slatestream.simulators import World, generated_log, replay

BATCH_SIZES = pytest.mark.parametrize("batch_size", [1, 256])


def create_scorer(recommender, sample_rate=1.0):
    sampler = AdaptiveSampler(0, sample_rate)
    return OnlineScorer(lambda: recommender, sampler, lambda user, items: None)


def learn_with_scorer(recommender, events, *, batch_size=256, scorer=None):
    """Learn `events` as a server does, and return the scorer."""
    scorer = scorer or create_scorer(recommender)
    for batch in map(list, batched(events, batch_size, strict=False)):
        start = 0
        for stop in scorer.score_batch(batch):
            recommender.learn(batch[start:stop], on_attribution=scorer.on_attribution)
            start = stop
        recommender.learn(batch[start:], on_attribution=scorer.on_attribution)
    return scorer


def score_events(recommender, events, **options):
    return learn_with_scorer(recommender, events, **options).take_scored_events()


def score_second_half(log, sample_rate=1.0, batch_size=256):
    recommender = Recommender(repeats=log.repeats, rating_scale=log.rating_scale)
    scorer, middle = create_scorer(recommender, sample_rate), len(log) // 2
    for model in (recommender, scorer.baseline):
        model.learn(log.events(0, middle))
    quality = QualityWindow(window_size=len(log))
    events = score_events(recommender, log.events(middle), batch_size=batch_size, scorer=scorer)
    quality.add_events(events, at=0)
    return quality.compute_metrics()


def assert_same_accuracy(live_metrics, replayed_models):
    for name, key in (("hit_rate", "hit@10"), ("ndcg", "ndcg@10")):
        for model in ("default", "trending"):  # the models that a server scores
            expected = replayed_models[model]
            assert live_metrics[f'{name}{{model="{model}"}}'] == pytest.approx(expected[key])
        expected_lift = replayed_models["default"]["against"]["trending"][key]
        assert live_metrics[f"{name}_lead"] == pytest.approx(expected_lift)


def create_recommender_with_items():
    recommender = Recommender()
    recommender.learn([Item(item=str(n), time=0) for n in range(50)])
    return recommender


def get_clicks_per_slate(scorer, model="default"):
    return scorer.impressions.compute_metrics()[f'clicks_per_slate{{model="{model}"}}']


@pytest.fixture(scope="module")
def log():
    return generated_log(8_000)


@pytest.fixture(scope="module")
def replayed_models(log):
    return replay(log, score_last=0.5).summary()["models"]


def test_scoring_every_event_gives_the_metrics_of_replay(log, replayed_models):
    metrics = score_second_half(log, batch_size=len(log))
    assert metrics["scored_events"] == len(log) // 2
    assert_same_accuracy(metrics, replayed_models)
    assert metrics["rating_error"] == pytest.approx(replayed_models["default"]["rmse"], rel=1e-3)


def test_clicks_on_impressions_give_the_metrics_of_replay(tmp_path):
    world, events = World(users=30, items=60, item_half_life=300), []
    for number in range(300):
        visit = world.visit()
        outcome = world.show(visit, f"s{number}", world.select_oracle_slate(visit, 5))
        events += [*visit.events, *outcome.events]
    (tmp_path / "log.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(events))
    log = read_log(tmp_path / "log.jsonl")
    recommender = Recommender(repeats=log.repeats, rating_scale=log.rating_scale)
    quality = QualityWindow()
    quality.add_events(score_events(recommender, log.events()), at=0)
    metrics = quality.compute_metrics()
    assert metrics["scored_events"] == len(log)
    assert_same_accuracy(metrics, replay(log, score_last=1).summary()["models"])


def test_a_sample_agrees_with_replay_within_its_interval(log, replayed_models):
    metrics = score_second_half(log, sample_rate=0.25)
    assert metrics["sample_rate"] == 0.25
    assert metrics["scored_events"] == pytest.approx(len(log) / 8, rel=0.2)
    for model in ("default", "trending"):
        for name, key in (("hit_rate", "hit@10"), ("ndcg", "ndcg@10")):
            low, high = (metrics[f'{name}_{end}{{model="{model}"}}'] for end in ("low", "high"))
            # Widened by half, since a 95% interval misses for one engine version in twenty.
            assert abs(replayed_models[model][key] - (low + high) / 2) < 0.75 * (high - low)


def test_requests_with_short_ids_and_nearby_times_have_distinct_hashes():
    requests = [(str(user), 1_757_874_000.0 + n) for user in range(200) for n in range(1_100)]
    assert len({hash_request(*request) for request in requests}) == len(requests)


def test_scoring_does_not_change_the_engine(log):
    scored, unscored = Recommender(), Recommender()
    events = log.events(0, 1_500)
    learn_with_scorer(scored, events)
    unscored.learn(events)
    assert all(scored.recommend(user) == unscored.recommend(user) for user in log.users[:30])


@BATCH_SIZES
def test_an_event_is_not_learned_before_its_slate(batch_size):
    clicks = [Click(user=f"u{n // 3}", item=f"i{n // 3}", time=n // 3) for n in range(30)]
    scored_events = score_events(Recommender(repeats=True), clicks, batch_size=batch_size)
    assert [event.ranks for event in scored_events] == [(math.inf, math.inf)] * 30


@BATCH_SIZES
def test_a_retry_is_scored_once(batch_size):
    clicks = [Click(user="u", item="a", id="same", time=time) for time in (1, 1, 2)]
    assert len(score_events(Recommender(repeats=True), clicks, batch_size=batch_size)) == 1


def test_trending_excludes_the_items_that_the_user_has_seen():
    clicks = [Click(user=u, item=i, time=n) for n, (u, i) in enumerate(["xa", "ya", "zb", "xb"])]
    assert score_events(Recommender(), clicks)[-1].ranks[1] == 1


def test_online_trending_is_bounded_and_resumes_from_its_counts(monkeypatch):
    monkeypatch.setattr(baseline, "PARAMS", baseline.PARAMS._replace(max_item_count=200))
    clicks = [
        Click(user=f"u{n}", item=f"rare{n}" if n % 2 else f"top{math.isqrt(n % 400)}", time=n)
        for n in range(2_000)
    ]
    recommender, expected = Recommender(repeats=False), Trending(Settings(repeats=False))
    first, resumed, seeded = (baseline.OnlineTrending(lambda: recommender) for _ in range(3))
    for model in (recommender, expected):
        model.learn(clicks)
    for batch in batched(clicks[:1_500], 100, strict=True):
        first.learn(list(batch))
    assert len(first.export_counts()) <= 200
    resumed.restore_counts(first.export_counts())
    resumed.learn(clicks[1_500:])
    assert resumed.recommend("u398", 10, time=2_000) == expected.recommend("u398", 10)
    seeded.restore_counts({})
    assert seeded.recommend("new", 5, time=2_000) == recommender.trending(5).items


@BATCH_SIZES
@pytest.mark.parametrize("slate", ["shown", None])
def test_a_click_on_an_impression_is_scored_against_the_slate_before_it(slate, batch_size):
    recommender = create_recommender_with_items()
    items = recommender.recommend("u", time=10).items
    events = [Impression(user="u", slate="shown", items=items, time=10)]
    events += [Click(user="u", item=items[n], slate=slate, time=20 + n) for n in (2, 6)]
    events += [Click(user="u", item="unshown", time=30)]
    scorer = learn_with_scorer(recommender, events, batch_size=batch_size)
    scored_events = scorer.take_scored_events()
    assert [event.ranks[0] for event in scored_events] == [3, 7, math.inf]
    assert [event.is_attributed for event in scored_events] == [True, True, False]
    assert get_clicks_per_slate(scorer) == 2


@BATCH_SIZES
def test_clicks_that_arrive_before_their_impression_count_once(batch_size):
    recommender = create_recommender_with_items()
    items = recommender.recommend("u", time=11).items
    events = [Click(user="u", item=items[n], slate="control-1", time=11) for n in (1, 4)]
    events += [Impression(user="u", slate="control-1", items=items, time=10)]
    scorer = learn_with_scorer(recommender, events, batch_size=batch_size)
    assert get_clicks_per_slate(scorer, "trending") == 2
    assert [event.ranks[0] for event in scorer.take_scored_events()] == [2, 5]


@pytest.mark.parametrize("slate", ["s0", None])
def test_a_click_on_a_users_17th_latest_impression_counts(slate):
    recommender = create_recommender_with_items()
    item = recommender.recommend("u", time=10).items[3]
    events = [Impression(user="u", slate="s0", items=[item], time=10)]
    events += [Impression(user="u", slate=f"s{n}", items=["x"], time=10 + n) for n in range(1, 17)]
    events += [Click(user="u", item=item, slate=slate, time=40)]
    scorer = learn_with_scorer(recommender, events)
    assert get_clicks_per_slate(scorer) == 1 / 17
    [scored_event] = scorer.take_scored_events()
    assert (scored_event.ranks[0], scored_event.is_attributed) == (4, True)


@pytest.mark.parametrize(("value", "click_count"), [(0, 0), (5, 1)])
def test_only_a_good_rating_that_names_a_slate_is_a_click(value, click_count):
    recommender = create_recommender_with_items()
    items = recommender.recommend("u", time=10).items
    events = [
        Impression(user="u", slate="shown", items=items, time=10),
        Rating(user="u", item=items[1], value=value, slate="shown", time=20),
    ]
    scorer = learn_with_scorer(recommender, events)
    assert get_clicks_per_slate(scorer) == click_count
    assert [event.ranks[0] for event in scorer.take_scored_events()] == [2]


def test_a_click_is_sampled_with_its_impression():
    recommender = create_recommender_with_items()
    scorer, events, expected_count = create_scorer(recommender, 0.5), [], 0
    for n in range(100):
        events += [Impression(user=f"u{n}", slate=f"s{n}", items=["1"], time=10.0 * n)]
        events += [Click(user=f"u{n}", item="1", time=10.0 * n + 1)]
        expected_count += hash_request(f"u{n}", 10.0 * n) < scorer.sampler.threshold
    assert 30 < len(score_events(recommender, events, scorer=scorer)) == expected_count < 70
    assert get_clicks_per_slate(scorer) == 1


@pytest.mark.parametrize("batch_size", [1, 3, 256])
def test_clicks_count_on_the_impressions_of_both_merged_ids(batch_size):
    events = [
        Impression(user="visitor", slate="before", items=["a", "b"], time=1),
        Click(user="visitor", item="a", slate="before", time=2),
        Merge(user="ann", source="visitor", time=3),
        Click(user="ann", item="b", slate="before", time=4),
        Impression(user="visitor", slate="after", items=["c"], time=5),
        Click(user="visitor", item="c", time=6),
    ]
    scorer = learn_with_scorer(Recommender(), events, batch_size=batch_size)
    records = [scorer.impressions.get_latest("ann", slate) for slate in ("before", "after")]
    assert [record.click_count for record in records] == [2, 1]
    assert [event.is_attributed for event in scorer.take_scored_events()] == [True] * 3


def test_a_purchase_is_attributed_after_the_join_window_and_is_no_second_click():
    events = [
        Impression(user="ann", slate="s", items=["a"], time=1),
        Click(user="ann", item="a", time=2),
        Purchase(user="ann", item="a", value=5, time=86_400),
        Purchase(user="ann", item="never-shown", value=5, time=86_401),
    ]
    scorer = learn_with_scorer(Recommender(), events)
    assert scorer.impressions.get_latest("ann", "s").click_count == 1
    assert [event.is_attributed for event in scorer.take_scored_events()] == [True, True, False]
