"""Event-time clocks that a few events cannot move, and that a backfill cannot rewind.

An event within the clock's tolerance moves it forward at once. The tolerance is a multiple of
the usual gap between events, so it suits both busy and quiet streams. An event further ahead is
a vote for a jump, and each event near the clock cancels one vote. With `CLOCK_QUORUM` votes the
clock jumps to their median. A run of one user's events counts as few votes, since one device
may have a wrong date.

Events far behind the clock are ignored, unless it may rewind: it may until a quorum of events
has confirmed it, so that a false start is undone.
"""

from slatestream.jit import kernel
from slatestream.state.schema.learning import Clock
from slatestream.state.schema.sizes import CLOCK_QUORUM

MINUTE, HOUR, DAY = 60.0, 3600.0, 86400.0
MAX_PLAUSIBLE_GAP = 400 * DAY
"""A jump beyond this is probably an error, and needs `_IMPLAUSIBLE_JUMP_VOTES` to be final."""

_MIN_TOLERANCE = 15 * MINUTE
_TOLERATED_GAPS = 32  # also the number of events over which the mean gap is taken
_INITIAL_EVENTS = 8  # move the clock forward by any amount, since there is no gap to go by
_SAME_USER_EVENTS_PER_VOTE = 8
_IMPLAUSIBLE_JUMP_VOTES = 1_000


@kernel
def get_tolerance(clock: Clock) -> float:
    return max(_MIN_TOLERANCE, _TOLERATED_GAPS * clock.mean_gap)


@kernel
def advance(clock: Clock, time: float, user: int, max_step: float, may_rewind: bool) -> None:
    """Count an event. One move of the clock adds at most `max_step` to its `elapsed`."""
    offset, tolerance = time - clock.time, get_tolerance(clock)
    clock.user_run = clock.user_run + 1 if user == clock.last_user else 0
    clock.last_user, is_vote = user, clock.user_run % _SAME_USER_EVENTS_PER_VOTE == 0
    clock.event_count += 1
    if clock.event_count == 1:
        clock.time = time
    elif offset > tolerance and clock.event_count <= _INITIAL_EVENTS:
        clock.confirmation_count = 0
        _move_forward(clock, time, max_step)
    elif offset > tolerance or (
        offset < -tolerance and (may_rewind or clock.confirmation_count < CLOCK_QUORUM)
    ):
        if is_vote:
            clock.votes[clock.vote_count] = time
            clock.vote_count += 1
        if clock.vote_count == CLOCK_QUORUM:
            _jump(clock, max_step)
    elif offset >= -max(tolerance, DAY):
        clock.confirmation_count += is_vote
        clock.vote_count = max(clock.vote_count - is_vote, 0)
        _move_forward(clock, max(time, clock.time), max_step)


@kernel
def get_trusted_time(clock: Clock, time: float) -> float:
    """Return the time to record in shared state for the event that was just counted.

    A lone event ahead of the clock gets the clock's time. A run of them keep their own, since
    a quiet stream's next session looks like that until the clock has jumped.
    """
    is_run = clock.vote_count > 1 or (clock.vote_count == 1 and clock.user_run > 0)
    is_trusted = is_run and time < clock.time + MAX_PLAUSIBLE_GAP
    return time if is_trusted else min(time, clock.time)


@kernel
def _move_forward(clock: Clock, time: float, max_step: float) -> None:
    gap = time - clock.time
    clock.mean_gap += (min(gap, get_tolerance(clock)) - clock.mean_gap) / _TOLERATED_GAPS
    clock.elapsed += min(gap, max_step)
    clock.time = time


@kernel
def _jump(clock: Clock, max_step: float) -> None:
    votes = clock.votes
    for end in range(CLOCK_QUORUM - 1, 0, -1):  # a bubble sort, since a kernel cannot allocate
        for index in range(end):
            if votes[index] > votes[index + 1]:
                votes[index], votes[index + 1] = votes[index + 1], votes[index]
    median, lower_quartile = votes[CLOCK_QUORUM // 2], votes[CLOCK_QUORUM // 4]
    gap = median - clock.time
    clock.mean_gap = (median - lower_quartile) / (CLOCK_QUORUM // 4)
    clock.elapsed += min(max(gap, 0.0), max_step)
    clock.time, clock.vote_count = median, 0
    clock.confirmation_count = -_IMPLAUSIBLE_JUMP_VOTES if gap > MAX_PLAUSIBLE_GAP else CLOCK_QUORUM
