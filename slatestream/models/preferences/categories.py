"""Moves values between an item and its categories."""

from slatestream.jit import Array, float32, inline_kernel, int64, kernel, uint32
from slatestream.state.schema.items import ItemEmbedding, ItemRecord, get_category_bits
from slatestream.state.user_context import CategoryPreference, Preferences

DENSE_CATEGORY_COUNT = 64
"""So many categories are listed for every user. With no more, nothing is approximated."""


@kernel
def add_to_categories(item: ItemRecord, weight: float, by_category: Array[float]) -> None:
    """Add `weight` to `by_category`, in equal parts for the item's categories."""
    for category in item.categories[: item.category_count]:
        by_category[category] += weight / item.category_count


@kernel
def average_over_categories(item: ItemRecord, by_category: Array[float]) -> float:
    """Return the mean of `by_category` over the item's categories, or 0 if it has none."""
    total = float32(0)
    for index in range(item.category_count):
        total += by_category[uint32(item.categories[index])]
    return total / float32(max(item.category_count, 1))


@kernel
def list_category(preferences: Preferences, row: int) -> CategoryPreference:
    """Return a category's entry, which is blank if it was not yet listed."""
    if preferences.categories[row].epoch != preferences.epoch:
        preferences.categories[row] = preferences.blank
        preferences.categories[row].epoch = preferences.epoch
        preferences.listed_rows[preferences.listed_count] = row
        preferences.listed_count += 1
    return preferences.categories[row]


@inline_kernel
def get_listed_rows(preferences: Preferences) -> Array[int]:
    return preferences.listed_rows[: preferences.listed_count]


@kernel
def write_category_mask(item: ItemRecord, embedding: ItemEmbedding) -> None:
    embedding.category_mask = 0
    for category in item.categories[: item.category_count]:
        embedding.category_mask |= get_category_bits(int64(category))
