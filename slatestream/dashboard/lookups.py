"""The page's queries about users and items. They only read the engine, and affect no metric."""

from collections.abc import Iterable
from typing import Annotated, Any

from msgspec import Meta, field

from slatestream import limits
from slatestream.config import RankingWeight
from slatestream.dashboard.site import Site
from slatestream.engine.results import ItemView, Slate
from slatestream.events import Id
from slatestream.server.http.schemas import ItemQuery, Query, UserQuery

_MAX_PLAYGROUND_CLICKS = 100
_SIMILAR_ITEM_COUNT, _SEARCH_RESULT_COUNT = 8, 12


class SearchQuery(Query, kw_only=True):
    """A search for items. An empty `text` matches the most chosen ones."""

    text: Annotated[str, Meta(max_length=limits.MAX_TITLE_LENGTH)] = ""


class PlaygroundQuery(Query, kw_only=True):
    """A request for the slate that would follow hypothetical clicks."""

    user: Id | None = None
    clicked: Annotated[list[Id], Meta(max_length=_MAX_PLAYGROUND_CLICKS)] = field(
        default_factory=list
    )
    diversity: RankingWeight | None = None
    exploration: RankingWeight | None = None
    novelty: RankingWeight | None = None


def describe_user(site: Site, query: UserQuery) -> dict[str, Any]:
    """Return a user, or None if the id is unknown, and the slate that they would get now."""
    view = site.recommender.user(query.user)
    slate = site.recommender.recommend(
        query.user, pending=site.get_pending_events(query.user), explain=True
    )
    history = [entry.item for entry in view.history] if view else []
    return {"user": view, **_attach_item_views(site, slate, history)}


def describe_item(site: Site, query: ItemQuery) -> ItemView | None:
    """Return an item, or None if the id is unknown."""
    return site.recommender.item(query.item)


def find_similar_items(site: Site, query: ItemQuery) -> list[ItemView]:
    """Return the items most similar to `query.item`, best first."""
    if site.recommender.item(query.item) is None:
        return []
    return _describe_items(site, site.recommender.similar(query.item, _SIMILAR_ITEM_COUNT).items)


def search_items(site: Site, query: SearchQuery) -> list[ItemView]:
    """Return the items whose title or id contains `query.text`."""
    return site.recommender.search(query.text, _SEARCH_RESULT_COUNT)


def get_diffusion_matrix(site: Site, query: Query) -> dict[str, Any]:
    """Return the category diffusion matrix."""
    categories, matrix = site.recommender.diffusion()
    return {"categories": categories, "matrix": matrix}


def preview_slate(site: Site, query: PlaygroundQuery) -> dict[str, Any]:
    """Return the slate after `query.clicked`, which the engine never learns."""
    slate = site.recommender.recommend(
        query.user,
        history=query.clicked,
        exclude=query.clicked,
        pending=site.get_pending_events(query.user),
        diversity=query.diversity,
        exploration=query.exploration,
        novelty=query.novelty,
        explain=True,
    )
    return _attach_item_views(site, slate, query.clicked)


def _attach_item_views(site: Site, slate: Slate, extra_items: list[str]) -> dict[str, Any]:
    """Return `slate` with a view of each item in it, in its reasons or in `extra_items`."""
    reason_items = (item for reason in slate.reasons or () for item in reason.because)
    return {
        "slate": slate,
        "items": _describe_items(site, [*slate.items, *reason_items, *extra_items]),
    }


def _describe_items(site: Site, items: Iterable[str]) -> list[ItemView]:
    return [view for item in dict.fromkeys(items) if (view := site.recommender.item(item))]
