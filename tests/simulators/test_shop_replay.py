"""Replay of purchases, contexts and merges, and the catalogue of a saved engine."""

import json

import polars as pl

from slatestream import Recommender
from slatestream.cli import app
from slatestream.engine.results import Slate
from slatestream.logs import ReadOptions, read_log
from slatestream.simulators import replay
from slatestream.simulators.schedule import Schedule

ROWS = pl.DataFrame(
    {"user": f"u{n % 9}", "item": f"i{n % 13}", "time": n, "device": f"d{n % 2}"} for n in range(90)
)


class PlainModel:
    def __init__(self, settings):
        self.events = []

    def learn(self, events):
        self.events += events

    def recommend(self, user, k, *, time):
        return []


class ContextModel(PlainModel):
    def __init__(self, settings):
        super().__init__(settings)
        self.contexts, self.rerank_contexts = {}, {}

    def recommend(self, user, k, *, time, context=None):
        self.contexts[time] = context
        return []

    def rerank(self, user, items, *, time, **options):
        self.rerank_contexts[time] = options["context"]
        return Slate("s", items, [0.5] * len(items), "")


def test_a_request_has_its_events_context_if_the_model_takes_one():
    rows = pl.concat([ROWS.with_columns(click=1), ROWS.with_columns(item=pl.lit("x"), click=0)])
    log, model = read_log(rows, ReadOptions(context=("device",))), ContextModel(None)
    result = replay(log, {"context": lambda _: model, "plain": PlainModel, "default": "default"})
    expected = {time: {"device": f"d{time % 2}"} for time in range(72, 90)}
    assert model.contexts == model.rerank_contexts == expected
    assert result.scored == 18


def test_purchases_are_scored_as_clicks_are():
    orders = read_log(ROWS.with_columns(total=pl.col("time") + 0.5))
    results = [replay(log, ["popular"]) for log in (orders, read_log(ROWS))]
    assert orders.interactions["is_purchase"].all()
    assert results[0].models["popular"].accuracy == results[1].models["popular"].accuracy
    assert results[0].models["popular"].rmse is None


def test_sessions_and_new_users_follow_a_merge_from_its_time_on():
    day = 86_400
    clicks = [("u", f"i{n}", n) for n in range(5)]
    clicks += [("anon", "a", day), ("u", "b", day + 20), ("anon", "c", 2 * day)]
    events = [{"type": "click", "user": u, "item": i, "time": time} for u, i, time in clicks]
    events.append({"type": "merge", "user": "u", "source": "anon", "time": day + 10})
    schedule = Schedule(read_log(pl.DataFrame(events)), 3 / 8, None, 60)
    assert [(r.user, r.stage.value, r.targets) for r in schedule.iterate_requests()] == [
        ("anon", "first_events", ["a", "b"]),
        ("u", "later_events", ["b"]),
        ("anon", "returning_starts", ["c"]),
    ]
    assert schedule.scored_events["new_user"].to_list() == [True, False, False]


def test_a_saved_engine_has_the_unsold_items_that_no_scored_slate_had(tmp_path, capsys):
    ROWS.write_csv(log := tmp_path / "log.csv")
    results, model = [], tmp_path / "shop.slate"
    for item_count in (13, 60):
        rows = "".join(f"i{n},Item {n},{n}\n" for n in range(item_count))
        (catalogue := tmp_path / "products.csv").write_text("item,title,price\n" + rows)
        arguments = ["replay", log, "--catalogue", catalogue, "--save", model, "--json"]
        app(list(map(str, arguments)), result_action="return_value")
        result = json.loads(capsys.readouterr().out)["models"]["default"]
        results.append((result["ndcg@10"], result["intervals"]))
    assert results[0] == results[1]
    recommender = Recommender.load(model)
    assert (recommender.stats().items, recommender.stats().time) == (60, 89)
    assert recommender.recommend("u1", filter={"price": 59}).items == ["i59"]
