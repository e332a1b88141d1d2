"""Read-only descriptions of users, items and totals."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from slatestream.engine import identities
from slatestream.engine.options import Id
from slatestream.engine.requests import validate_id, validate_k
from slatestream.engine.results import (
    CalibrationBin,
    Interaction,
    ItemView,
    ScenarioStats,
    Stats,
    UserView,
)
from slatestream.engine.search import TitleIndex
from slatestream.engine.workspaces import WorkspacePool
from slatestream.errors import InputError
from slatestream.jit import as_numpy
from slatestream.models import lookups
from slatestream.models.statistics import trends
from slatestream.state import profiles
from slatestream.state.model_state import LEARNED_REPEATS
from slatestream.state.properties import KIND_NAMES
from slatestream.state.schema.learning import DROP_REASONS, UNLEARNED_REASONS
from slatestream.state.schema.sizes import LATENT_DIM, MAX_HISTORY_LENGTH
from slatestream.state.schema.users import UNKNOWN_USER_ROW
from slatestream.state.tables import StateTables

_MAX_DIFFUSION_CATEGORIES = 40
_SCENARIO_FIELDS = ["impression_count", "shown_count", "click_count", "purchase_count", "revenue"]


class Inspection:
    def __init__(self, tables: StateTables, workspaces: WorkspacePool, rating_scale: float) -> None:
        self._tables, self._workspaces, self._rating_scale = tables, workspaces, rating_scale
        self._title_index = TitleIndex(tables.items)

    def predict_rating(self, user: Id | None, item: Id) -> float:
        tables, user_row = self._tables, UNKNOWN_USER_ROW
        if user is not None:
            user_row = tables.get_user_row(validate_id("user", user))
        item_row = tables.items.rows_by_id.get(validate_id("item", item), -1)
        state, workspace = tables.get_state(), self._workspaces.get_workspace()
        return lookups.predict_rating(state, workspace, user_row, item_row) * self._rating_scale

    def get_stats(self) -> Stats:
        tables = self._tables
        totals, users, items = tables.totals, tables.users, tables.items
        hidden_row_count = int(tables.item_embeddings.get_used_rows()["is_hidden"].sum())
        repeats = tables.settings["repeats"].item()
        unlearned_counts = [
            (users.ids[row], users.rows["unlearned_count"].item(row))
            for row in totals["reported_users"].tolist()
            if row != UNKNOWN_USER_ROW
        ]
        return Stats(
            events=int(totals["event_count"]),
            dropped=dict(zip(DROP_REASONS, totals["dropped_counts"].tolist(), strict=True)),
            unlearned=dict(
                zip(UNLEARNED_REASONS, totals["unlearned_counts"].tolist(), strict=True)
            ),
            unlearned_by_user=dict(sorted(unlearned_counts, key=lambda pair: -pair[1])),
            repeats=bool(totals["users_repeat"] if repeats == LEARNED_REPEATS else repeats),
            clicks=int(totals["click_count"] - totals["purchase_count"]),
            purchases=int(totals["purchase_count"]),
            revenue=float(totals["revenue"]),
            attributed_purchases=int(totals["attributed_purchase_count"]),
            attributed_revenue=float(totals["attributed_revenue"]),
            scenarios={
                name: ScenarioStats(*tables.scenarios.rows[_SCENARIO_FIELDS][row].tolist())
                for name, row in tables.scenarios.rows_by_id.items()
            },
            properties={
                name: KIND_NAMES[tables.properties.rows["kind"][row]]
                for name, row in tables.properties.rows_by_id.items()
            },
            ratings=int(totals["rating_count"]),
            impressions=int(totals["impression_count"]),
            users=len(users.rows_by_id),
            items=len(items.rows_by_id),
            hidden=hidden_row_count - (items.size - len(items.rows_by_id)),  # less the free rows
            categories=len(self._list_public_categories()),
            vector_length=int(totals["vector_length"]),
            time=float(tables.watermark["time"]),
            training_steps=int(totals["training_step_count"]),
            shown_by_position=totals["shown_by_position"].tolist(),
            clicked_by_position=totals["clicked_by_position"].tolist(),
            click_calibration=[CalibrationBin(*b) for b in totals["ctr_calibration"].tolist()],
            choice_calibration=[
                CalibrationBin(*b) for b in totals["implicit_calibration"].tolist()
            ],
            rating_squared_error=float(totals["rating_squared_error"]),
        )

    def describe_user(self, user: Id) -> UserView | None:
        tables = self._tables
        row, names = tables.get_user_row(validate_id("user", user)), tables.categories.ids
        if row == UNKNOWN_USER_ROW:
            return None
        preferences = self._workspaces.get_workspace().context.preferences
        lookups.infer_preferences(tables.get_state(), row, preferences)
        likes = profiles.get_stated_categories(tables.users, row, [profiles.LIKE])
        dislikes = profiles.get_stated_categories(tables.users, row, [profiles.DISLIKE])
        visible = sorted({*self._list_public_categories().tolist(), *likes})

        def name_weights(field: str) -> dict[str, float]:
            pairs = zip(
                visible, as_numpy(preferences.categories)[field][visible].tolist(), strict=True
            )
            return {names[category]: weight for category, weight in pairs}

        return UserView(
            user=tables.users.ids[row],
            events=int(tables.users.rows["event_count"][row]),
            history=self._list_history(row),
            preferences=name_weights("posterior"),
            diffused=name_weights("diffused"),
            likes=sorted(names[category] for category in likes),
            dislikes=sorted(names[category] for category in dislikes),
            aliases=identities.list_ids(tables, row)[1:],
        )

    def describe_item(self, item: Id) -> ItemView | None:
        tables = self._tables
        row = tables.items.rows_by_id.get(validate_id("item", item))
        if row is None:
            return None
        record = tables.items.rows[row]
        decay = tables.totals["activity"] / trends.PARAMS.horizons[trends.TRENDING]
        category_rows = record["categories"][: record["category_count"]]
        conversion, purchase_value = lookups.estimate_conversion(tables.get_state(), row)
        return ItemView(
            item=tables.items.ids[row],
            title=tables.items.get_title(row),
            categories=[tables.categories.ids[category] for category in category_rows],
            hidden=bool(tables.item_embeddings.rows["is_hidden"][row]),
            first_seen=float(record["first_seen_at"]),
            clicks=int(record["click_count"]),
            recent_clicks=math.exp(record["log_counts"][trends.TRENDING] - decay),
            shown=int(record["shown_count"]),
            appeal=float(record["ctr_bias"]["mean"]),
            appeal_deviation=math.sqrt(record["ctr_bias"]["variance"]),
            rating=self.predict_rating(None, item) if record["rating_count"] else None,
            properties={
                tables.properties.ids[property_row]: list(value) if type(value) is tuple else value
                for property_row, value in tables.items.get_properties([row])[0]
            },
            purchases=int(record["purchase_count"]),
            conversion=conversion,
            purchase_value=purchase_value,
        )

    def search_items(self, text: str, k: int) -> list[ItemView]:
        if not isinstance(text, str):
            raise InputError(f"text: expected text, got {type(text).__name__}")
        item_ids = self._title_index.find_items(text, validate_k(k))
        return [view for item_id in item_ids if (view := self.describe_item(item_id))]

    def get_diffusion_matrix(self) -> tuple[list[str], list[list[float]]]:
        categories, public_rows = self._tables.categories, self._list_public_categories()
        by_clicks = np.argsort(-categories.rows["click_weight"][public_rows], kind="stable")
        rows = public_rows[by_clicks[:_MAX_DIFFUSION_CATEGORIES]]
        coliked = self._tables.coliked_categories.rows[rows]
        joint_counts = (coliked["weights"] * (coliked["keys"] == rows[:, None, None])).sum(axis=2)
        matrix = joint_counts / np.maximum(categories.rows["liker_count"][rows], 1)
        np.fill_diagonal(matrix, 1)
        return [categories.ids[row] for row in rows], matrix.tolist()

    def get_unit_states(self, items: Iterable[Id]) -> NDArray[np.float32]:
        rows_by_id, embeddings = self._tables.items.rows_by_id, self._tables.item_embeddings.rows
        rows = np.array([rows_by_id.get(validate_id("items", item), -1) for item in items], int)
        states, known_rows = np.zeros((len(rows), LATENT_DIM), np.float32), rows[rows >= 0]
        known_states = embeddings["vector"][known_rows, :LATENT_DIM]
        states[rows >= 0] = known_states / embeddings["norm"][known_rows, None]
        return states

    def _list_history(self, user_row: int) -> list[Interaction]:
        record, item_ids = self._tables.users.rows[user_row], self._tables.items.ids
        count = int(record["interaction_count"])
        newest_first = np.arange(count - 1, max(count - MAX_HISTORY_LENGTH, 0) - 1, -1)
        history = record["history"][newest_first % MAX_HISTORY_LENGTH]
        fields = history[["time", "item", "feedback_weight", "rating"]].tolist()
        return [
            Interaction(
                item_ids[item], time, round(rating * self._rating_scale, 4) if rating >= 0 else None
            )
            for time, item, weight, rating in fields
            if (weight or rating >= 0) and item_ids[item]  # or else the item has expired
        ]

    def _list_public_categories(self) -> NDArray[np.intp]:
        """Return the rows of the categories that items have. The rest are users' own text."""
        return np.flatnonzero(self._tables.categories.get_used_rows()["has_items"])
