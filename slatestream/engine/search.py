"""Finds items by the words of their titles and ids.

Matches are ordered by tier, and within one by clicks: the exact id, then the exact title, then
all the words in any order with the last as a prefix, and then any substring.
"""

from functools import reduce
from itertools import zip_longest
from operator import and_

lazy import polars as pl

from slatestream.state.item_table import ItemTable

_UNSPACED_SCRIPTS = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]+"
)
_ACCENTS = r"[\u0300-\u036f]"
_UNDECOMPOSABLE = {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "\u0131": "i", "æ": "ae", "œ": "oe"}
_PUNCTUATION = r"[^\p{L}\p{N}\p{M}\s]"
_NOT_IN_KEY = r"\([^()]*\)|\b(the|an?)\b"  # a year, another title, or an article
_MAX_WORDS = 64  # of a query; a longer one is only a substring


class TitleIndex:
    """The items' normalized texts by row. It is built by the first search, and then updated."""

    def __init__(self, items: ItemTable) -> None:
        self._items = items
        self._ids: list[str] = []
        self._texts: dict[int, tuple[str, str]] = {}
        self._rows: pl.DataFrame | None = None

    def find_items(self, text: str, k: int) -> list[str]:
        """Return the ids of the `k` best matches of `text`."""
        folded_text = text.casefold().encode(errors="replace").decode()
        query = _remove_accents(pl.lit(folded_text))
        spaced, joined, key = pl.select(
            spaced=_split_words(query, " "), joined=_split_words(query, ""), key=_build_key(query)
        ).row(0)
        has_words = _match_words(spaced)
        if joined != spaced:
            has_words |= _match_words(joined)
        has_substring = pl.any_horizontal(
            pl.col("folded_id", "folded_title").str.contains(folded_text, literal=True)
        )
        matches = self._refresh_rows().with_columns(
            has_words=has_words, has_substring=has_substring
        )
        matches = matches.filter(pl.col("has_words") | pl.col("has_substring"), pl.col("id") != "")
        is_id = pl.col("folded_id") == folded_text
        ranking = (
            is_id & (pl.col("id") == text.encode(errors="replace").decode()),
            is_id | (pl.col("folded_title") == folded_text) & bool(text),
            (pl.col("key") == key) & bool(key),
            pl.col("has_words"),
            pl.lit(pl.Series(self._items.rows["click_count"][matches["row"].to_numpy()])),
            pl.col("id"),
        )
        ranks = matches.select(**{str(index): rank for index, rank in enumerate(ranking)})
        best = ranks.top_k(k, by=ranks.columns).sort(ranks.columns, descending=True)
        return best[ranks.columns[-1]].to_list()

    def _refresh_rows(self) -> pl.DataFrame:
        """Normalize the rows whose id or text has changed since the last call."""
        ids, texts = self._items.ids, self._items.texts
        if self._rows is not None and ids == self._ids and texts == self._texts:
            return self._rows
        changed = [
            row
            for row, (item_id, known_id) in enumerate(zip_longest(ids, self._ids))
            if item_id != known_id or texts.get(row) != self._texts.get(row)
        ]
        columns = {
            "row": changed,
            "id": [ids[row] for row in changed],
            "folded_id": [ids[row].casefold() for row in changed],
            "folded_title": [self._items.get_title(row).casefold() for row in changed],
        }
        rows = pl.DataFrame(columns, dict.fromkeys(columns, pl.String) | {"row": pl.UInt32})
        rows = rows.with_columns(
            words=_remove_accents(pl.col("folded_id")), key=_remove_accents(pl.col("folded_title"))
        )
        text = pl.concat_str("key", "words", separator=" ")
        # Both spellings, so that `spider man` and `spiderman` find `Spider-Man`.
        words = pl.format(" {} {} ", _split_words(text, " "), _split_words(text, ""))
        rows = rows.with_columns(words=words, key=_build_key(pl.col("key")))
        if self._rows is not None:
            unchanged = self._rows.filter(~pl.col("row").is_in(rows["row"].implode()))
            rows = pl.concat([unchanged, rows], rechunk=True)
        self._rows, self._ids, self._texts = rows, ids.copy(), texts.copy()
        return rows


def _remove_accents(text: pl.Expr) -> pl.Expr:
    """Return case-folded `text` without accents, and with spaces around scripts that use none."""
    non_ascii = pl.when(text.str.len_bytes() > text.str.len_chars()).then(text)  # the slow path
    plain = non_ascii.str.normalize("NFKD").str.replace_all(_ACCENTS, "").str.to_lowercase()
    plain = plain.str.replace_many(_UNDECOMPOSABLE).str.normalize("NFC")
    return plain.str.replace_all(_UNSPACED_SCRIPTS, " $0 ").fill_null(text)


def _split_words(text: pl.Expr, punctuation: str) -> pl.Expr:
    """Replace punctuation by `punctuation`, and separate the words by single spaces."""
    text = text.str.replace_all(_PUNCTUATION, punctuation)
    return text.str.replace_all(r"\s\s+|[^\S ]", " ").str.strip_chars()


def _build_key(text: pl.Expr) -> pl.Expr:
    """Return what `The Matrix` and `Matrix, The (1999)` have in common."""
    return _split_words(text.str.replace_all(_NOT_IN_KEY, ""), "").str.replace_all(" ", "")


def _match_words(query: str) -> pl.Expr:
    """Whether a row has each word of `query`. In a script without spaces, any part will do."""
    words = query.split()
    if not 0 < len(words) <= _MAX_WORDS:
        return pl.lit(False)
    patterns = [f" {word} " for word in words[:-1]] + [f" {words[-1]}"]
    are_unspaced = pl.Series(words).str.contains(_UNSPACED_SCRIPTS)
    matches = (
        pl.col("words").str.contains(word if is_unspaced else pattern, literal=True)
        for word, pattern, is_unspaced in zip(words, patterns, are_unspaced, strict=True)
    )
    return reduce(and_, matches)
