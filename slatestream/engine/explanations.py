"""Why each item is in a slate, read from the pipeline's trace."""

from slatestream.engine.results import Reason
from slatestream.models.retrieval.candidates import SOURCE_NAMES
from slatestream.models.trace import Trace
from slatestream.state.item_table import ItemTable

_MIN_CONTRIBUTION = 0.005
_MAX_ANCHORS = 3
_MAX_SUMMARY_FEATURES = 3
_GAIN_TERMS = ("relevance", "exploration", "novelty", "diversity", "objective", "boost")
# These features raise a score by being low.
_SUMMARY_NAMES = {"shown today": "little shown today", "shown lately": "little shown lately"}


def explain_slate(items: ItemTable, trace: Trace, greedy_items: set[str]) -> list[Reason]:
    """`greedy_items` are those of the same slate without its Thompson draw."""
    if not trace.picked_indexes:
        return []
    centered = {name: values - values.mean() for name, values in trace.contributions.items()}
    reasons = []
    for index, anchors in zip(trace.picked_indexes, trace.anchors, strict=True):
        candidate = trace.candidates[index]
        item_id, anchors = items.ids[candidate["item"]], anchors[:_MAX_ANCHORS]
        by_size = sorted(centered.items(), key=lambda pair: -pair[1][index])
        contributions = {
            name: float(values[index])
            for name, values in by_size
            if abs(values[index]) >= _MIN_CONTRIBUTION
        }
        terms = {name: float(candidate[name]) for name in _GAIN_TERMS}
        is_pinned = bool(candidate["is_pinned"])
        is_explored = item_id not in greedy_items and not is_pinned
        reasons.append(
            Reason(
                item=item_id,
                **terms,
                gain=sum(terms.values()),
                signals=contributions,
                sources=[
                    n for bit, n in enumerate(SOURCE_NAMES) if candidate["sources"] >> bit & 1
                ],
                because=[items.ids[anchor] for anchor in anchors],
                explored=is_explored,
                summary="Pinned."
                if is_pinned
                else _summarize(items, contributions, anchors, is_explored),
                pinned=is_pinned,
            )
        )
    return reasons


def explain_unknown_item(item_id: str) -> Reason:
    """Explain a caller's candidate that no event has named."""
    summary = "Nothing is known of this item, so it comes last."
    return Reason(item_id, 0.0, 0.0, 0.0, 0.0, 0.0, {}, ["request"], [], False, summary)


def _summarize(
    items: ItemTable, contributions: dict[str, float], anchors: list[int], is_explored: bool
) -> str:
    sentences = []
    if is_explored:
        sentences.append("Shown to learn more about it.")
    if anchors:
        title = items.get_title(anchors[0]) or items.ids[anchors[0]]
        sentences.append(f"Chosen together with {title}.")
    names = [_SUMMARY_NAMES.get(name, name) for name, value in contributions.items() if value > 0]
    if names:
        sentences.append(f"Strongest signals: {', '.join(names[:_MAX_SUMMARY_FEATURES])}.")
    return " ".join(sentences) or "Among the best of the eligible items."
