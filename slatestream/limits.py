"""The largest inputs that any interface accepts."""

MAX_ID_LENGTH = 512
MAX_TITLE_LENGTH = 2_000
MAX_DESCRIPTION_LENGTH = 20_000
MAX_CATEGORIES = 32  # of one item, or liked or disliked by one user
MAX_ATTRIBUTES = 8
MAX_CONTEXT_VALUES = 8  # of one event or request
MAX_PROPERTIES = 256  # names, in the whole catalogue
MAX_PROPERTY_LENGTH = 2_000  # of a text
MAX_PROPERTY_ELEMENTS = 1_000  # of a list
MAX_NUMBER = 1e30  # of a property or a purchase's value, on either side of 0
MAX_VECTOR_LENGTH = 8_192
MAX_IMPRESSION_ITEMS = 1_000
MAX_WEIGHT = 100.0
MAX_K = 1_000
MAX_LISTED_ITEMS = 10_000  # in a request's exclude list, history, candidates or earlier pages
MAX_FILTER_DEPTH = 12  # of `$and`, `$or` and `$not`
MAX_FILTER_CONDITIONS = 128
MAX_BOOSTS = 16
MAX_BOOST_FACTOR = 1e6
MAX_PINS = 100
MAX_CAPS = 4  # properties in `max_per`
MAX_SCENARIOS = 200
MAX_RANKING_WEIGHT = 100.0
MIN_TIME, MAX_TIME = -62_135_596_800.0, 253_402_300_800.0  # the years 1 to 9999
