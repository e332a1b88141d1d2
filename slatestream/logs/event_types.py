"""What each event type means and how much it weighs, in a file or a live stream."""

import math
from collections.abc import Iterable
from typing import Any, Literal, Self

import msgspec

from slatestream import limits
from slatestream.errors import InputError
from slatestream.logs.names import normalize_name

type Meaning = float | Literal["purchase", "dislike", "ignore"]

# The native events that are not interactions.
STATE_TYPES = ("impression", "item", "user", "merge", "forget")

_DEFAULT_TYPES: dict[Meaning, str] = {
    1.0: "click clicked view viewed pageview pv viewitem productview productviewed detailview open "
    "read play played watch watched listen visit rating rate rated review "
    "clicks views ratings selectitem productclicked",
    2.0: "like liked favorite favourite fav bookmark save wishlist addtowishlist share follow "
    "comment commentcreated addtocart addedtocart addtobasket cart carts productadded likes "
    "forward thumbsup upvote",
    "purchase": "purchase purchased buy bought order ordercompleted transaction checkout orders "
    "purchases ordered conversion converted",
    "dislike": "dislike disliked thumbsdown downvote notinterested dislikes hate",
    "ignore": "removefromcart productremoved unlike unfollow refund return impression "
    "impressions viewitemlist productlistviewed refunds refunded returns returned cancelled "
    "canceled voided orderrefunded ordercancelled",
}
_NAMED_MEANINGS: dict[str, Meaning] = {m: m for m in _DEFAULT_TYPES if isinstance(m, str)}
_DEFAULT_MEANINGS = {
    name: meaning for meaning, names in _DEFAULT_TYPES.items() for name in names.split()
}


class EventTypeMapping(msgspec.Struct, frozen=True):
    """Maps a site's event types and graded signal to weighted clicks and purchases."""

    types: dict[str, Meaning] = {}
    """Meanings that add to or replace the defaults, by `normalize_name`."""
    signal: str | None = None
    """The field of a graded signal, which multiplies the type's weight."""
    unit: float = 1.0
    """The value of the signal that leaves the weight as it is."""

    @classmethod
    def parse(
        cls, types: Iterable[str] = (), signal: str | None = None, unit: float | None = None
    ) -> Self:
        """Build from the flags `--type NAME=MEANING`, `--weight` and `--weight-unit`."""
        if unit is not None and not 0 < unit < math.inf:
            raise InputError(f"--weight-unit must be a number above 0, not {unit:g}")
        entries = (entry for flag in types for entry in flag.split(","))
        return cls(dict(map(_parse_entry, entries)), signal, unit or 1.0)

    def get_meaning(self, event_type: str) -> Meaning | None:
        """Return what a type means, or None if it is unknown."""
        name = normalize_name(event_type)
        return self.types.get(name, _DEFAULT_MEANINGS.get(name))

    def translate(self, record: Any) -> Any:
        """Return a live record as one of our events, or None if it is to be dropped.

        What cannot be translated is left for `parse_events` to reject.
        """
        kind = record.get("type") if isinstance(record, dict) else None
        if not isinstance(kind, str) or kind == "rating" or kind in STATE_TYPES:
            return record
        if kind in ("click", "purchase") and self.signal is None and kind not in self.types:
            return record
        match self.get_meaning(kind[: limits.MAX_ID_LENGTH]):
            case None:
                return record
            case "ignore":
                return None
            case "dislike":
                return record | {"type": "rating", "value": 0.0}
            case meaning:
                kind, weight = ("purchase", 1.0) if meaning == "purchase" else ("click", meaning)
                signal = record.get(self.signal or "weight")
                if signal is None:
                    signal = self.unit
                if type(signal) not in (int, float) or not 0 <= signal < 1e300:
                    return record | {"type": kind, "weight": signal}
                weight = min(weight * signal / self.unit, limits.MAX_WEIGHT)
                return record | {"type": kind, "weight": weight} if weight else None


def _parse_entry(entry: str) -> tuple[str, Meaning]:
    name, _, meaning = entry.rpartition("=")
    try:
        parsed: Meaning = msgspec.convert(meaning.strip(), float, strict=False)
    except msgspec.ValidationError:
        parsed = _NAMED_MEANINGS.get(meaning.strip().lower(), math.nan)
    if not normalize_name(name) or not (
        isinstance(parsed, str) or 0 <= parsed <= limits.MAX_WEIGHT
    ):
        raise InputError(
            f"--type {entry!r}: expected NAME=WEIGHT (0 to {limits.MAX_WEIGHT:g}), "
            "NAME=purchase, NAME=dislike or NAME=ignore"
        )
    return normalize_name(name), parsed or "ignore"
