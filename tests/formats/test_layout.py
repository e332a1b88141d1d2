"""Stored state describes itself, is mapped by name, and is refused when it is damaged."""

import json
import random
import tarfile
import zipfile
import zlib
from pathlib import Path

import msgspec
import numpy as np
import pytest
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from slatestream import Recommender, StateError
from slatestream.jit import get_dtype
from slatestream.state import checkpoint, schema
from slatestream.state.layout import get_current_layout
from slatestream.state.schema import features, sizes
from slatestream.state.tables import StateTables
from tests.engine.support import build_recommender, export_state, make_click, make_mixed_events


@pytest.fixture(scope="module")
def recommender():
    events = make_mixed_events(1_500)
    retry = make_click("u0", "i0", events[-1]["time"], id="retried")
    return build_recommender([*events, retry, retry], scenarios={"home": {}})


def test_the_format_version_was_raised_with_the_last_change_of_a_record():
    """If this fails, raise `LAST_CHANGED_VERSION` and run `python -m tests.formats.make`."""
    with tarfile.open(Path(__file__).with_name(f"version-{schema.FORMAT_VERSION}.tar.xz")) as tar:
        header = json.loads(zipfile.ZipFile(tar.extractfile("model.slate")).read("header"))
    assert header["layout"] == msgspec.to_builtins(get_current_layout())


def test_the_layout_names_every_table_of_the_state():
    dtypes = {name: table.rows.dtype for name, table in StateTables().by_name.items()}
    assert dtypes == {name: get_dtype(record) for name, record in schema.TABLES.items()}
    assert len({feature.id for feature in features.FEATURES}) == len(features.FEATURES)


def add_checksum(name, row, payload):
    return payload + zlib.crc32(payload, zlib.crc32(name.encode()) ^ row).to_bytes(4, "little")


def edit_header(state, edit):
    header = json.loads(state["header"][0])
    edit(header)
    signed = add_checksum("header", 0, json.dumps(header).encode())
    state["header"] = {0: signed[:-4], 1: signed[-4:]}


def pack_fields(fields):
    row_count = len(next(iter(fields.values())))
    records = np.zeros(row_count, [(field, v.dtype, v.shape[1:]) for field, v in fields.items()])
    for field, values in fields.items():
        records[field] = values
    return records


def rewrite_table(state, name, rewrite):
    """Store a table without ids as another release would: `rewrite` maps its fields to others."""
    rows = list(state[name])
    old = np.frombuffer(
        b"".join(state[name][row][:-4] for row in rows), get_dtype(schema.TABLES[name])
    )
    new = pack_fields(rewrite({field: old[field] for field in old.dtype.names}))
    state[name] = {row: add_checksum(name, row, new[n].tobytes()) for n, row in enumerate(rows)}
    descr = dtype_to_descr(new.dtype)
    assert descr_to_dtype(descr) != old.dtype or name == "rankers"
    edit_header(state, lambda header: header["layout"]["records"].update({name: descr}))


def test_fields_in_another_order_are_matched_by_name(recommender):
    state = export_state(recommender)
    for name in ("pending_impressions", "examples", "interaction_log", "totals"):
        rewrite_table(state, name, lambda fields: dict(reversed(fields.items())))
    assert export_state(Recommender.restore(state)) == export_state(recommender)


def test_a_new_field_starts_at_zero(recommender):
    state = export_state(recommender)
    rewrite_table(
        state, "totals", lambda fields: {k: v for k, v in fields.items() if k != "dropped_counts"}
    )
    stats, expected = Recommender.restore(state).stats(), recommender.stats()
    assert expected.dropped["retry"] > 0
    assert stats == msgspec.structs.replace(expected, dropped={"retry": 0, "forgotten": 0})


@pytest.mark.parametrize(
    ("rewrite", "message"),
    [
        (lambda fields: fields | {"extra": fields["user"]}, "pending_impressions.extra"),
        (lambda fields: fields | {"user": fields["user"].astype("f8")}, "pending_impressions.user"),
    ],
)
def test_stored_data_with_no_counterpart_needs_a_migration(recommender, rewrite, message):
    state = export_state(recommender)
    rewrite_table(state, "pending_impressions", rewrite)
    with pytest.raises(StateError, match=f"no migration .* '{message}'"):
        Recommender.restore(state)


def test_weights_follow_their_feature_and_a_new_feature_gets_its_prior(recommender):
    stored_order = [
        index for index in reversed(range(sizes.FEATURE_COUNT)) if index != features.TRANSITION
    ]

    def select(values):
        by_feature = values.reshape(*values.shape[:-1], -1, sizes.FEATURE_COUNT)
        return by_feature[..., stored_order].reshape(*values.shape[:-1], -1)

    state, stored_ids = export_state(recommender), [features.FEATURES[n].id for n in stored_order]
    rewrite_table(state, "pending_impressions", lambda f: f | {"features": select(f["features"])})
    rewrite_table(state, "candidate_lists", lambda f: f | {"features": select(f["features"])})
    rewrite_table(state, "rankers", lambda f: f | {"ctr_weights": select(f["ctr_weights"])})

    def select_layers(layers):
        fields = {name: layers[name] for name in layers.dtype.names}
        fields["feature_weights"] = fields["feature_weights"][:, stored_order]
        return pack_fields(fields)

    copies = ("trained", "averaged", "squared_gradients")
    rewrite_table(
        state,
        "implicit_ranker",
        lambda f: (
            f
            | {k: select_layers(f[k]) for k in copies}
            | {"feature_means": select(f["feature_means"])}
        ),
    )
    edit_header(state, lambda header: header["layout"].update(features=stored_ids))
    loaded, learned, prior = (
        r._tables for r in (Recommender.restore(state), recommender, Recommender())
    )
    assert (
        select(loaded.pending_impressions.rows["features"])
        == select(learned.pending_impressions.rows["features"])
    ).all()
    is_new = np.arange(sizes.BASIS_SIZE) % sizes.FEATURE_COUNT == features.TRANSITION
    found = loaded.rankers.rows["ctr_weights"]
    expected = np.where(is_new, *(t.rankers.rows["ctr_weights"] for t in (prior, learned)))
    for moment in ("mean", "variance"):
        np.testing.assert_allclose(found[moment], expected[moment], rtol=1e-5)
    for copy in copies:
        found, *sources = (
            t.implicit_ranker.rows[copy]["feature_weights"] for t in (loaded, prior, learned)
        )
        assert (found == np.where(is_new[: sizes.FEATURE_COUNT, None], *sources)).all()


@pytest.mark.parametrize("name", ["header", *sorted(schema.TABLES.keys() - {"hidden_items"})])
def test_a_flipped_bit_or_a_missing_row_in_any_table_is_refused(recommender, name):
    state, rng = export_state(recommender), random.Random(name)
    assert state[name]
    for _ in range(5):
        row = rng.choice(list(state[name]))
        payload = bytearray(state[name][row])
        payload[rng.randrange(len(payload))] ^= 1 << rng.randrange(8)
        without_row = {number: data for number, data in state[name].items() if number != row}
        for rows in (state[name] | {row: bytes(payload)}, without_row):
            with pytest.raises(StateError):
                Recommender.restore(state | {name: rows})


def test_exchanged_rows_and_an_evicted_table_are_named(recommender):
    state = export_state(recommender)
    users = state.pop("users")
    with pytest.raises(StateError, match=f"table 'users' has 0 rows of {len(users)}"):
        Recommender.restore(state)
    with pytest.raises(StateError, match="row 1 of table 'users' fails its checksum"):
        Recommender.restore(state | {"users": users | {1: users[2], 2: users[1]}})


def test_a_replica_refuses_damaged_or_skipped_changes_and_stays_as_it_was():
    events, learner = make_mixed_events(600), Recommender()
    replica = Recommender.restore(learner.changes())
    before, steps = export_state(replica), []
    for part in (events[:300], events[300:]):
        learner.learn(part)
        steps.append(learner.changes())
    damaged = steps[0] | {"totals": {0: steps[0]["totals"][0][::-1]}}
    for changes in (damaged, steps[1]):
        with pytest.raises(StateError, match="damaged"):
            replica.apply(changes)
    assert export_state(replica) == before and not checkpoint.needs_migration(steps[0])
