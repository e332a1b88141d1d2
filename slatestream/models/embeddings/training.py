"""One step of online training for the item states and the projection.

The loss is a sampled softmax over the columns of a `batches.Batch`. Items have row-wise Adagrad,
and the projection has AdamW.
"""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

lazy import torch
lazy from torch.optim.adamw import adamw

from slatestream.jit import RawArray, as_numpy
from slatestream.models.embeddings import batches, latent_cross, projection
from slatestream.state.tables import StateTables


class Hyperparameters(NamedTuple):
    """Of AdamW, for the projection."""

    initial_learning_rate: float = 0.003
    final_learning_rate: float = 0.0016
    half_decay_steps: float = 200.0
    """After these, the learning rate is halfway between the two."""
    weight_decay: float = 0.01
    beta1: float = 0.9
    beta2: float = 0.99
    epsilon: float = 1e-6


PARAMS = Hyperparameters()


class Trainer:
    def __init__(self, tables: StateTables) -> None:
        self._tables, self._has_torch = tables, False
        self._batch = batches.create_batch(len(tables.items.rows))

    def prepare(self, event_count: int) -> None:
        """Do what could fail in a step, before `event_count` events are applied."""
        self._get_batch()
        totals = self._tables.totals
        if not self._has_torch:
            untrained_count = totals["example_count"] - totals["trained_example_count"]
            if untrained_count + event_count >= batches.PARAMS.initial_batch_size:
                importlib.import_module("torch.optim.adamw")
                self._has_torch = True

    def take_step(self) -> RawArray:
        """Train on the queued examples, and return the rows of the items that competed."""
        state, batch = self._tables.get_state(), self._get_batch()
        batches.sample_batch(state, batch)
        batches.fill_batch(state, batch)
        row_count, column_count = int(batch.row_count), int(batch.column_count)
        network = self._tables.network.edit(0)
        examples = batch.example_rows[:row_count]
        example_weights = self._tables.examples.rows["weight"][as_numpy(examples)]
        with _use_one_thread(), torch.inference_mode(False), torch.enable_grad():
            states = torch.from_numpy(as_numpy(batch.recurrent_states)[:row_count]).requires_grad_()
            contexts = torch.from_numpy(as_numpy(batch.contexts)[:row_count])
            parameters = torch.from_numpy(network["parameters"])
            layers = [layer.requires_grad_() for layer in projection.split_layers(parameters)]
            queries = projection.project(states, contexts, layers)
            crossed_queries = plain_queries = queries.detach()
            if batch.has_context:
                shifts = torch.empty_like(plain_queries)
                latent_cross.compute_shifts(state, examples, plain_queries.numpy(), shifts.numpy())
                crossed_queries = plain_queries + shifts
            offsets = as_numpy(batch.logit_offsets)[: row_count * column_count]
            by_query, by_column = compute_softmax_gradients(
                crossed_queries,
                torch.from_numpy(as_numpy(batch.column_embeddings)[:column_count]),
                torch.from_numpy(offsets.reshape(row_count, column_count)),
                torch.from_numpy(batch.labels[:row_count]),
                torch.from_numpy(example_weights),
            )
            if batch.has_context:
                scratch = plain_queries.numpy().copy()
                latent_cross.apply_gradients(state, examples, scratch, by_query.numpy())
            by_state, *by_layer = torch.autograd.grad(queries, [states, *layers], by_query)
            step_count = float(self._tables.totals["training_step_count"])
            _update_network(network, parameters, torch.cat(by_layer), step_count)
        batches.apply_gradients(state, batch, by_state.numpy(), by_column.numpy())
        return as_numpy(batch.items[:column_count])

    def _get_batch(self) -> batches.Batch:
        item_capacity = len(self._tables.items.rows)
        if len(self._batch.item_positions.slots) <= item_capacity:
            self._batch = batches.create_batch(item_capacity)
        return self._batch


def compute_softmax_gradients(
    queries: torch.Tensor,
    embeddings: torch.Tensor,
    offsets: torch.Tensor,
    labels: torch.Tensor,
    weights: torch.Tensor,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the weighted cross-entropy's gradients by `queries` and by `embeddings`.

    It overwrites `offsets`, of shape (queries, embeddings); autograd would make five more as large.
    """
    errors = torch.softmax(offsets.addmm_(queries, embeddings.T), 1, out=offsets)
    errors[torch.arange(len(labels)), labels] -= 1
    return errors @ embeddings * weights[:, None], errors.T @ (queries * weights[:, None])


def _update_network(
    network: RawArray, parameters: torch.Tensor, gradient: torch.Tensor, step_count: float
) -> None:
    rate_range = PARAMS.initial_learning_rate - PARAMS.final_learning_rate
    adamw(
        [parameters],
        [gradient],
        [torch.from_numpy(network["first_moment"])],
        [torch.from_numpy(network["second_moment"])],
        [],
        [torch.tensor(step_count)],
        fused=True,
        amsgrad=False,
        beta1=PARAMS.beta1,
        beta2=PARAMS.beta2,
        lr=PARAMS.final_learning_rate + rate_range / (1 + step_count / PARAMS.half_decay_steps),
        weight_decay=PARAMS.weight_decay,
        eps=PARAMS.epsilon,
        maximize=False,
    )


@contextmanager
def _use_one_thread() -> Iterator[None]:
    """More threads would be no faster at this size, and would make sums depend on the machine."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)
