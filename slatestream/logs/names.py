"""The column names that are recognized for each role."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache

type Flags = Mapping[str, str | None]  # by role: a column's name or number, `NONE` or `ROW_ORDER`
type Predicate = Callable[[str], object]

ROW_ORDER, NONE = "row", "none"

_PERSON = "(user|customer|visitor|person|member|shopper|viewer|reviewer|reader|listener|buyer)"
_GOODS = "(item|movie|product|article|video|book|film|listing)"
_MEDIA = "(track|song|news|game|post)"  # a postcode or a track number is not an item
_ID = "(id|uuid|guid)"
_KEY = "(id|uuid|guid|key|no|number|code)"
_ANONYMOUS_ID = f"(distinct|userpseudo|anonymous|anon|fullvisitor){_ID}"
_ACTION = "(event|invoice|order|purchase|review|rating|transaction|click|impression|view)"
_CURRENCY = "(usd|eur|gbp)?"
_TOTAL = f"(value|revenue|amount|sales|(sub)?total(amount|price|value)?){_CURRENCY}"

# For each role, patterns of normalized names in descending priority.
_ROLE_PATTERNS = {
    "user": (
        f"{_PERSON}{_KEY}?|uid|custid",
        f"(client|account|profile){_KEY}?|{_ANONYMOUS_ID}",
        f"{_PERSON}(name|email)|email",
        f"(session|device|cookie)({_ID}|key)?",
    ),
    "item": (
        f"{_GOODS}{_KEY}?|{_MEDIA}{_ID}?|contentid|(product|lineitem)?sku|skuid|iid|asin|isbn"
        f"|stockcode|(item|product)s{_ID}",
        f"(content|business|venue|recipe|course|anime){_KEY}?|aid|(ad|adgroup|creative){_ID}"
        f"|(page|artist|story|document)({_ID}|key)?",
        f"(clicked|purchased)?({_GOODS}|{_MEDIA}|sku){_ID}?(s|list)|basket",
        f"({_GOODS}|{_MEDIA}|lineitem)(name|title)|(page)?url|page(path|location)|parentasin",
        "title",
    ),
    "time": (
        "(timestamp|ts|datetime|eventtime|eventtimestamp|unixtime|epoch)(utc|ms|s)?"
        "|unixtimestamp|unixreviewtime",
        "time(utc|ms|s)?",
        "(created|occurred|rated|clicked|viewed|watched|played|purchased)(at|on)?",
        f"{_ACTION}(date|time|timestamp|datetime)|date",
        "t|dt|when|day|updatedat",
    ),
    "rating": (
        "ratings?|stars|(star|user|book)rating",
        "score|overall|(is)?recommended|votedup",
    ),
    "event_type": (
        "event(type|name)|(action|interaction|behaviou?r)type",
        "type|event|action|interaction|behaviou?r|activity",
    ),
    "title": ("(movie|book|item|product)?title|(item|product|lineitem)name", "name"),
    "description": ("(item|product)?description", "overview|summary|abstract"),
    "categories": (
        "categories|genres",
        "(product|item)?category|genre|categoryname",
        "categorycode|class|department",
        "categoryid",
        "tags|topics",
    ),
}
_CATALOGUE_NAMES = "id|(unit)?price|brand|(in)?stock"
_HEADER_NAME = re.compile("|".join([*map("|".join, _ROLE_PATTERNS.values()), _CATALOGUE_NAMES]))
_ROLE_PATTERNS |= {
    "label": (
        "(is|has|was|did|user|item|ad|num|n)?(click|clicks|clicked|clk)(flag|label|count|bool)?",
        "labels?",
        "(is|has|was)?(target|y|reward|response|outcome|engaged|interacted|relevant|positive"
        "|selected|chosen|accepted|opened|viewed|watched|played|read|tapped)",
    ),
    "shown": (
        ".*(inview|shown|impression|displayed|exposed|candidate|recommend(ed|ation)|slate|served)"
        f"{_GOODS}?{_ID}?(s|list)?",
    ),
    "clicked": (
        "(?!.*(index|pos|rank|time|count)).*(click|chosen|selected).*",
        "labels?|responses?",
    ),
    "slate": (
        f"slate|(slate|impression|request|search|srch|query|display|list|recommendation){_ID}",
    ),
    "position": ("(item|display|slate|list)?(position|pos|rank|slot)",),
    "quantity": (
        "(line|item|lineitem|order|product)?(quantity|quantities|qty)(ordered|sold)?|units",
        "(line|item|net|order|total)?(amount|revenue|sales|total|price)|unitprice",
    ),
    "price": (
        f"(unit|item|lineitem|product|variant)?price(amount|value|perunit)?{_CURRENCY}",
        f"(sale|sales|selling|current|list|retail|regular)price{_CURRENCY}",
    ),
    "purchase_value": (
        f"(line|lineitem|item|product){_TOTAL}",
        f"(event)?value|(purchase|net)?{_TOTAL}",
        f"(order|transaction|invoice){_TOTAL}",
    ),
    "event_value": ("(event)?value",),
    "order": ("(order|invoice|transaction|receipt)(id|no|number|name)?", "name"),
    "anonymous": (f"{_ANONYMOUS_ID}|(visitor|client|cookie|device){_ID}", f"session({_ID}|key)?"),
}
FLAGGED_ROLES = (
    *("user", "item", "time", "rating", "event_type", "weight", "title", "categories"),
    *("label", "slate", "position", "quantity"),
)
# A field inside one of these is also recognized by its own name.
_ENVELOPE = re.compile(r"^(.*\[\]|(event_?)?(properties|payload|data|params|event))\.")


def normalize_name(name: str) -> str:
    """Drop case, spacing, punctuation and RecBole's `:token` from a name."""
    return re.sub(r":(token|float)(_seq)?\s*$|[\W_]+", "", name.casefold())


def normalize_field_name(column: str) -> str:
    """Like `normalize_name`, without a prefix such as `events[].` or `properties.`."""
    return normalize_name(_ENVELOPE.sub("", column))


def match_name(pattern: str, column: str) -> re.Match[str] | None:
    """Match `pattern` against the whole of a column's normalized field name."""
    return re.fullmatch(pattern, normalize_field_name(column))


@lru_cache(1 << 14)
def rank_name(role: str, column: str) -> float:
    """Return the priority of a column's name for `role`: 0 is the best, and infinity no match."""
    for rank, pattern in enumerate(_ROLE_PATTERNS.get(role, ())):
        is_exact = re.fullmatch(pattern, normalize_name(column))
        if is_exact or match_name(pattern, column):
            if role == "time" and "[]" in column:
                # A session's events have their own times, but an order's products do not.
                return rank + (0.5 if re.search(r"(?i)(item|product|line)s?\[", column) else -9)
            return rank if is_exact or "[]" in column else rank + 0.5
    return math.inf


def find_candidates(role: str, columns: Iterable[str], fits: Predicate = bool) -> list[str]:
    """Return the columns with the best names for `role`, among those that `fits` accepts."""
    ranks = {c: rank for c in columns if (rank := rank_name(role, c)) < math.inf and fits(c)}
    return [column for column in ranks if ranks[column] == min(ranks.values())]


def find_column(columns: Sequence[str], name: str) -> str | None:
    """Return the column that has this name, this normalized name, or this number from 1."""
    if name in columns:
        return name
    for normalize in (normalize_name, normalize_field_name):
        if found := [c for c in columns if normalize(c) == (normalize_name(name) or None)]:
            return found[0]
    return {str(number): column for number, column in enumerate(columns, 1)}.get(name)


def count_known_names(cells: Iterable[str], flags: Flags) -> int:
    """Count the distinct column names among `cells`, which identifies a header."""
    flagged = {normalize_name(flag) for flag in flags.values() if flag and not flag.isdigit()}
    names = {normalize_name(cell[:80]) for cell in cells} - {"", NONE, ROW_ORDER}
    return sum(bool(name in flagged or _HEADER_NAME.fullmatch(name)) for name in names)


def has_role(role: str, columns: Sequence[str], flags: Flags, fits: Predicate = bool) -> bool:
    """Whether `columns` has the one that the flag of `role` names or, with no flag, a candidate."""
    flag = flags.get(role)
    return bool(find_column(columns, flag) if flag else find_candidates(role, columns, fits))


def has_log_columns(columns: Sequence[str], flags: Flags) -> bool:
    """Whether there are columns for both users and items."""
    has_lists = not flags["item"] and has_role("shown", columns, {})
    return has_role("user", columns, flags) and (has_lists or has_role("item", columns, flags))


def has_item_id(columns: Sequence[str]) -> bool:
    """Whether a column other than the title could identify items."""
    return bool(set(find_candidates("item", columns)) - set(find_candidates("title", columns)))


def has_catalogue_columns(columns: Sequence[str], *, bare_id: bool = True) -> bool:
    """Whether the columns describe items, and name no users. With `bare_id`, `id` is the item."""
    is_described = find_candidates("title", columns) or find_candidates("categories", columns)
    is_identified = has_item_id(columns) or (bare_id and find_column(columns, "id"))
    return bool(is_described and is_identified and not find_candidates("user", columns))
