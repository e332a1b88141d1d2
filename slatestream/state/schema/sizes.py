"""The dimensions of the stored records, and the capacities of the tables that do not grow."""

from slatestream.state.schema.features import FEATURES, KNOT_COUNT

LATENT_DIM = 56  # of an item's learned state
ITEM_TRAIT_COUNT = 8  # trend, age and rating values that follow the state in an embedding
EMBEDDING_DIM = LATENT_DIM + ITEM_TRAIT_COUNT
CONTENT_DIM = 384  # of a stored text vector
MAX_HISTORY_LENGTH = 32  # interactions over which a user's recurrences are unrolled
RECURRENCE_COUNT = 7
BLEND_COUNT = 2  # mixtures of the recurrent states that the projection reads
CONTEXT_DIM = 9  # values that describe the time gap and the history's length
HIDDEN_DIM = 64  # of the projection's nonlinear branch
LAYER_SHAPES = (  # of the projection, as inputs and outputs
    (CONTEXT_DIM, BLEND_COUNT * RECURRENCE_COUNT),
    (BLEND_COUNT * LATENT_DIM, EMBEDDING_DIM),
    (CONTEXT_DIM, EMBEDDING_DIM),
    (BLEND_COUNT * LATENT_DIM, HIDDEN_DIM),
    (CONTEXT_DIM, HIDDEN_DIM),
    (HIDDEN_DIM, EMBEDDING_DIM),
    (CONTEXT_DIM, EMBEDDING_DIM),
)
NETWORK_SIZE = sum(inputs * outputs for inputs, outputs in LAYER_SHAPES)

HORIZON_COUNT = 4  # decay rates of an item's interaction count
RECENT_ITEM_COUNT = 16
RATING_STATE_DIM = 8  # of a user's or an item's Kalman filter
RATING_TERM_COUNT = 8
FEATURE_COUNT = len(FEATURES)
BASIS_SIZE = (KNOT_COUNT + 1) * FEATURE_COUNT  # each feature has its knots and a slope
RANKER_UNIT_COUNT = 32  # of the implicit ranker: its linear and hidden ones
RANKER_CONTEXT_DIM = 16  # values that describe a request to it
CANDIDATE_LIST_LENGTH = 56
POSITION_COUNT = 20
CALIBRATION_BIN_COUNT = 10
ATTRIBUTE_ITEM_COUNT = 256
COLIKED_CATEGORY_COUNT = 64
CATEGORY_MASK_BITS = 64
COOCCURRING_ITEM_COUNT = 512
MAX_FACETS = 24  # values of one item's properties that feed the model
FACETS_PER_PROPERTY = 4096  # slots that a property's values are hashed to
CLOCK_QUORUM = 16  # votes that make a clock jump, or confirm it
REPORTED_USER_COUNT = 8  # those with the most unlearned events

HEAD_SIZE = 4096
NEWEST_ITEM_COUNT = 512
LOG_CAPACITY = 1 << 20
CONTEXT_SLOT_COUNT = 1 << 14  # slots that the values of contexts are hashed to
CONTEXT_CROSS_COUNT = 1 << 16  # the same for pairs of such a value and a category
EXAMPLE_CAPACITY = 1 << 15
CANDIDATE_LIST_CAPACITY = 1024  # of each of the two kinds
PENDING_CAPACITY = 1 << 19
RETRY_PAGE_SIZE = 512
IMPRESSION_PAGE_SIZE = 256
MAX_IMPRESSION_PAGES = 36_864  # 9.4 million shown items; the table grows up to this
