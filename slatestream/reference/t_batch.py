"""t-Batch (Kumar et al., KDD 2019): batches of events that share no user and no item."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from slatestream.reference.data import IntArray


@dataclass(frozen=True)
class BatchPlan:
    """The schedule for a window of events, over one table that holds every state version.

    The table starts with the states of `nodes`. Each event then appends two rows, in batch order.
    """

    nodes: IntArray
    """The sorted indices of the users and items that the window reads or writes."""
    order: IntArray
    """The event indices, sorted by batch."""
    batches: list[slice]
    """The slice of `order` that each batch covers."""
    read_rows: IntArray
    """For each event, the table row that holds each of its nodes' states before the event."""
    write_rows: IntArray
    """For each event, the table rows that receive its user's and its item's new states."""
    final_rows: IntArray
    """For each of `nodes`, the row that holds its state after the window."""


def assign_t_batches(pairs: IntArray) -> IntArray:
    """Return the batch of each (user, item) pair: 1 + the latest batch that holds either."""
    latest_batch: dict[int, int] = {}
    batch_indices = []
    for user, item in pairs.tolist():
        latest_batch[user] = latest_batch[item] = 1 + max(
            latest_batch.get(user, -1), latest_batch.get(item, -1)
        )
        batch_indices.append(latest_batch[user])
    return np.array(batch_indices, np.int64)


def plan_batches(event_nodes: IntArray, *, batched: bool = True) -> BatchPlan:
    """Schedule a window of events. With `batched=False`, each event is a batch of its own.

    Each row of `event_nodes` is one event: its user, its item, then any nodes that it only reads.
    """
    nodes, local_indices = np.unique(event_nodes, return_inverse=True)
    batch_indices = assign_t_batches(event_nodes[:, :2]) if batched else np.arange(len(event_nodes))
    order = np.argsort(batch_indices, kind="stable")
    write_rows = np.empty((len(event_nodes), 2), np.int64)
    write_rows[order] = len(nodes) + np.arange(write_rows.size).reshape(-1, 2)
    latest_rows, read_rows = list(range(len(nodes))), []
    for event, new_rows in zip(local_indices.tolist(), write_rows.tolist(), strict=True):
        read_rows.append([latest_rows[node] for node in event])
        latest_rows[event[0]], latest_rows[event[1]] = new_rows
    boundaries = [0, *np.bincount(batch_indices).cumsum().tolist()]
    batches = [slice(*bounds) for bounds in pairwise(boundaries)]
    return BatchPlan(nodes, order, batches, np.array(read_rows), write_rows, np.array(latest_rows))
