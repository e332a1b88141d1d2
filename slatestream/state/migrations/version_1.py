"""Migrates format version 1, which release 0.1.0 wrote."""

from importlib.resources import files
from typing import Any

import msgspec
import numpy as np

from slatestream.jit import RawArray
from slatestream.state import profiles
from slatestream.state.layout import Layout, reorder_features
from slatestream.state.schema.features import FEATURES, KNOT_COUNT
from slatestream.state.schema.items import PURGING, get_category_bits
from slatestream.state.schema.sizes import CLOCK_QUORUM, POSITION_COUNT
from slatestream.state.tables import StateTables
from slatestream.state.watermark import DAY

# Each old record's new name, and its renamed fields as old:new.
_RENAMED_RECORDS = {
    "users": (
        "users",
        """memory:long_term_state rating:rating_state visits:interaction_count events:event_count
        stated_at:stated_at_interaction first_step:first_log_sequence last_step:last_log_sequence
        active_at:last_active_at rated_at:last_rated_at named_at:last_seen_at
        burst:daily_event_rate taste_total:affinity_total taste_scale:affinity_scale
        eagerness:ctr_bias history.slate:awaited_slate history.pull:feedback_weight
        history.value:rating""",
    ),
    "users.seen": ("seen_items", "visit:interaction_index"),
    "users.shown": ("shown_items", "offer:last_pending short:short_exposure long:long_exposure"),
    "users.tastes": (
        "category_affinities",
        "weight:ctr_bias rating:rating_bias stated:stated_sign liked:is_liked",
    ),
    "keys": (
        "item_embeddings",
        "stretch:weight_scale hidden:is_hidden in_head:is_in_head spare:padding",
    ),
    "contents": ("item_contents", "present:is_present"),
    "items": (
        "items",
        """born:first_seen_at clicked_at:last_clicked_at count:weighted_count appeal:ctr_bias
        standing:static_ctr_score prior:log_prior_ratio quality:rating_bias year:release_year
        name:title_sort_key word:first_word_digest audience:audience_state rating:rating_state
        named_at:last_seen_at last_step:last_log_sequence clicks:click_count ratings:rating_count
        shown:shown_count started:is_initialized retired:tombstone_stage
        own_vector:has_own_vector""",
    ),
    "head": ("head_items", ""),
    "newest": ("newest_items", ""),
    "coliked": ("coliked_categories", ""),
    "categories": (
        "categories",
        """clicks:click_weight views:view_count viewed_clicks:viewed_click_count
        likers:liker_count appeal:ctr_bias state:mean_state""",
    ),
    "attributes": ("attributes", ""),
    "trail": (
        "interaction_log",
        "key:item_key before:previous after:next earlier:previous_of_item walker:sequence_id",
    ),
    "examples": (
        "examples",
        "pulls:feedback_weights memory:long_term_state visits:interaction_count",
    ),
    "offers": (
        "pending_impressions",
        "opened:opened_at earlier:previous choice:base_score open:is_open signals:features",
    ),
    "weights": ("network", "network:parameters"),
    "rankers": (
        "rankers",
        """choice:implicit_weights click:ctr_weights position:position_biases
        trust:base_score_weight base_rate:intercept rating:rating_weights""",
    ),
    "counters": (
        "totals",
        """events:event_count clicks:click_count ratings:rating_count impressions:impression_count
        items:item_count items_started:initialized_item_count head_turn:head_cursor
        categories:category_count trail_steps:log_sequence examples:example_count
        examples_trained:trained_example_count steps:training_step_count
        stepped_at:oldest_untrained_at refresh_from:refresh_cursor recodings:encoding_count
        prior_due:prior_due_step sweeps_left:remaining_sweep_count sweeps:sweep_count
        retired:purging_item_count most_clicks:max_weighted_count choice_credit:implicit_credit
        choice_lessons:implicit_step_count offers:opened_count offers_closed:closed_count
        category_clicks:category_click_weight recent:recent_items
        click_calibration:ctr_calibration choice_calibration:implicit_calibration""",
    ),
}
RENAMED = {old: new for old, (new, _) in _RENAMED_RECORDS.items()} | {
    f"{record}.{pair.partition(':')[0]}": pair.partition(":")[2]
    for record, (_, fields) in _RENAMED_RECORDS.items()
    for pair in [*fields.split(), "mark:dirty_flag"]
}
PATHS = frozenset(
    {
        "retries",
        "rankers.implicit_weights",
        "totals.implicit_credit",  # a fraction of one training step
        "totals.implicit_step_count",  # of the splines, which the network replaces
        "items.title_sort_key",  # derived from the title, for a feature that is gone
        "item_embeddings.padding",
        "totals.retries",
        "totals.time",
        "totals.time_support",
        "totals.elapsed",
        "pending_impressions.slate",
        "pending_impressions.position",
        "pending_impressions.clicked",
        "pending_impressions.counted",  # served only to drop a second click on a slate's item
        "users.seen_items.slate",  # likewise
    }
)
TABLE_NAMES = ("totals", "pending_impressions", "retries", "rankers")
_LOG_CDF_SLOPE, _LOG_CDF_INTERCEPT = 1.94, 0.2  # of the tangent to log Φ at a usual score, -1.5


def read_layout() -> Layout:
    """Return the layout that version 1 did not store."""
    return msgspec.json.decode(files().joinpath("version_1.json").read_bytes(), type=Layout)


def migrate(tables: StateTables, old_records: dict[str, RawArray]) -> None:
    (old_totals,) = old_records["totals"]
    _check_references(tables)
    _migrate_clocks(tables, old_totals)
    _migrate_impressions(tables, old_records["pending_impressions"], old_totals)
    _migrate_retries(tables, old_records["retries"], old_totals)
    _migrate_items(tables)
    _migrate_implicit_ranker(tables, old_records["rankers"]["implicit_weights"]["mean"][0])
    users = tables.users.get_used_rows()
    users["session_count"] = users["interaction_count"] > 0
    _count_profile_references(tables)


def _check_references(tables: StateTables) -> None:
    """Version 1 has no checksums, so check that no row number points outside its table."""
    users, items = tables.users.get_used_rows(), tables.items.get_used_rows()
    examples, log = tables.examples.rows, tables.interaction_log.rows
    pending = tables.pending_impressions.rows
    seen, shown, affinities, _ = (arena.get_entries() for arena in tables.users.arenas.values())
    references: dict[str, tuple[Any, ...]] = {
        "items": (
            *(users["history"]["item"], seen["key"] - 1, shown["key"] - 1),
            *(examples["items"], examples["target"], pending["item"]),
            *(tables.head_items.rows["item"], tables.newest_items.rows["item"]),
            *(tables.attributes.rows["keys"], log["item_key"].astype(np.int64) - 1),
            *(tables.totals["recent_items"], tables.totals["item_count"] - 1),
        ),
        "users": (examples["user"], pending["user"]),
        "categories": (
            items["categories"],
            affinities["key"] - 1,
            tables.coliked_categories.rows["keys"],
        ),
        "attributes": (users["attributes"],),
        "interaction_log": (log["previous"], log["next"], log["previous_of_item"]),
        "pending_impressions": (pending["previous"], shown["last_pending"] - 1),
    }
    for name, columns in references.items():
        for column in columns:
            row_count = max(tables.by_name[name].size, 1)
            if column.min(initial=0) < -1 or column.max(initial=0) >= row_count:
                raise ValueError(f"a row refers to a missing row of table {name!r}")
    expected_counts = {"network": 1, "rankers": 1, "users": len(users) - 1}
    expected_counts |= {"items": len(items), "item_embeddings": len(items)}
    for name, expected_count in expected_counts.items():
        if (row_count := tables.count_rows(name)) != expected_count:
            raise ValueError(f"table {name!r} has {row_count:,} rows of {expected_count:,}")


def _migrate_clocks(tables: StateTables, old_totals: RawArray) -> None:
    """A clock that few users' events support may have been moved by one, so it may rewind."""
    users, totals, time = tables.users.get_used_rows(), tables.totals, old_totals["time"]
    users["last_event_time"] = users["last_active_at"]
    supporter_count = np.count_nonzero(np.abs(users["last_active_at"] - time) < DAY)
    for clock in (totals["watermark"], totals["join_clock"]):
        clock["time"], clock["elapsed"] = time, old_totals["elapsed"]
        clock["event_count"] = sum(totals[f"{n}_count"] for n in ("click", "rating", "impression"))
        clock["confirmation_count"] = min(supporter_count, CLOCK_QUORUM)
    totals["sampling_debt_at"] = old_totals["elapsed"]


def _migrate_impressions(tables: StateTables, old_rows: RawArray, old_totals: RawArray) -> None:
    pending = tables.pending_impressions.rows[: len(old_rows)]
    impressions = pending["impression"]
    impressions["time"], impressions["slate"] = old_rows["opened_at"], old_rows["slate"]
    impressions["position"] = np.minimum(old_rows["position"], POSITION_COUNT - 1)
    impressions["is_clicked"] = old_rows["clicked"]
    pending["opened_at"] += old_totals["elapsed"] - old_totals["time"]
    tables.users.get_used_rows()["history"]["awaited_slate"] = 0


def _migrate_retries(tables: StateTables, old_rows: RawArray, old_totals: RawArray) -> None:
    """Version 1 kept the digest of an event's id alone, which now stands for the event too."""
    oldest_first = np.roll(old_rows["digest"], -int(old_totals["retries"]))
    tables.retries.reserve(len(oldest_first))
    for digest in (oldest_first >> np.uint64(1)).tolist():
        if tables.retries.is_page_full:
            tables.retries.open_page(float(old_totals["elapsed"]), np.inf)
        tables.retries.append(digest, digest, 0)
    tables.totals["has_bare_ids"] = len(oldest_first) > 0
    tables.totals["bare_ids_time"] = old_totals["time"]


def _migrate_items(tables: StateTables) -> None:
    items, categories = tables.items.get_used_rows(), tables.categories.get_used_rows()
    items["exposure_count"] = items["shown_count"]
    items["last_event_time"] = items["last_clicked_at"]
    items["tombstone_stage"] *= PURGING
    is_listed = np.arange(items["categories"].shape[1]) < items["category_count"][:, None]
    categories["has_items"] = (categories["click_weight"] > 0) | (categories["view_count"] > 0)
    categories["has_items"][items["categories"][is_listed]] = True
    embeddings = tables.item_embeddings.rows[: len(items)]
    category_bits = get_category_bits(items["categories"].astype(np.int64))
    embeddings["category_mask"] = np.bitwise_or.reduce(category_bits * is_listed, axis=1)
    head = tables.head_items.rows["item"][: tables.totals["item_count"]]
    embeddings["head_slot"][head] = np.arange(len(head))


def _migrate_implicit_ranker(tables: StateTables, weight_sets: RawArray) -> None:
    """Fit the linear unit to version 1's probit splines, which had 12 sets of weights.

    A score summed the shared set with one each by time gap, history length and kind of candidate.
    """
    shared, by_gap, by_length, by_kind = np.split(weight_sets, [1, 6, 9])
    warm, _, repeated = by_kind
    common = shared[0] + by_gap.mean(axis=0) + by_length.mean(axis=0)
    stored_ids = read_layout().features
    splines = reorder_features(common + warm, stored_ids)
    is_repeat_feature = ["repeat" in feature.id for feature in FEATURES]
    splines = np.where(is_repeat_feature, reorder_features(common + repeated, stored_ids), splines)
    knots = np.arange(KNOT_COUNT) - (KNOT_COUNT - 1) / 2
    curves = splines[:KNOT_COUNT] + np.outer(knots / (KNOT_COUNT - 1), splines[KNOT_COUNT])
    slopes, intercepts = np.polyfit(knots, curves, 1)
    ranker = tables.implicit_ranker.edit(0)
    ranker["feature_means"] = (KNOT_COUNT - 1) / 2 * (slopes != 0)
    for layers in (ranker["trained"], ranker["averaged"]):
        layers["feature_weights"][:, 0] = _LOG_CDF_SLOPE * slopes
        layers["context_weights"][0, 0] = _LOG_CDF_SLOPE * intercepts.sum() + _LOG_CDF_INTERCEPT


def _count_profile_references(tables: StateTables) -> None:
    """Count each attribute's and stated category's users, and free those left by deleted users."""
    users = tables.users.get_used_rows()
    is_held = np.arange(users["attributes"].shape[1]) < users["attribute_count"][:, None]
    np.add.at(tables.attributes.rows["user_count"], users["attributes"][is_held], 1)
    affinities = tables.users.arenas["category_affinities"].get_entries()
    stated_categories = affinities["key"][affinities["stated_sign"] != 0] - 1
    np.add.at(tables.categories.rows["statement_count"], stated_categories, 1)
    profiles.free_unused_attributes(tables, range(tables.attributes.size))
    profiles.free_unused_categories(tables, range(tables.categories.size))
