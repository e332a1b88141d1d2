"""Packs events, whose ids have become row numbers, as `models.actions.Action` records."""

import struct
from collections.abc import Iterable

from slatestream.events import Click, Event, Impression, Purchase, Rating, digest_slate
from slatestream.models import actions
from slatestream.models.embeddings import latent_cross

_pack_action = struct.Struct("=ddiiii16sdq32x").pack  # the output fields start at zero


def pack_interaction(event: Click | Rating, user_row: int, item_row: int, scenario: int) -> bytes:
    slate = digest_slate(event.slate) if event.slate else 0
    context = _pack_context(event.context) if event.context else b""
    if isinstance(event, Rating):
        kind, value, amount = actions.RATING, event.value, None
    elif isinstance(event, Purchase):
        kind, value, amount = actions.PURCHASE, event.weight, event.value
    else:
        kind, value, amount = actions.CLICK, event.weight, None
    amount = -1 if amount is None else amount
    return _pack_action(
        event.time, value, kind, user_row, item_row, slate, context, amount, scenario
    )


def pack_impression(event: Impression, user_row: int, item_rows: list[int], scenario: int) -> bytes:
    """An item that is listed twice counts once, at its first position."""
    positions: dict[int, int] = {}
    for position, item_row in enumerate(item_rows):
        positions.setdefault(item_row, position)
    time, rest = (
        event.time,
        (digest_slate(event.slate), _pack_context(event.context or {}), 0, scenario),
    )
    return _pack_action(time, len(positions), actions.IMPRESSION, user_row, 0, *rest) + b"".join(
        _pack_action(time, position, actions.SHOWN_ITEM, user_row, item_row, *rest)
        for item_row, position in positions.items()
    )


def pack_item(event: Event, item_row: int) -> bytes:
    return _pack_action(event.time, 0, actions.ITEM, 0, item_row, 0, b"", 0, 0)


def pack_user(event: Event, user_row: int, statements: Iterable[tuple[int, int]]) -> bytes:
    """Each of the `statements` is a category's row and a sign."""
    return _pack_action(event.time, 0, actions.USER, user_row, 0, 0, b"", 0, 0) + b"".join(
        _pack_action(0, sign, actions.STATEMENT, user_row, category, 0, b"", 0, 0)
        for category, sign in statements
    )


def _pack_context(context: dict[str, str]) -> bytes:
    return struct.pack(f"={len(context)}H", *latent_cross.compute_slots(context))
