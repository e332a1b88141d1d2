"""Prints the seconds per slate of implicit's ALS. `speed.py` writes the log to its stdin."""

import sys
from time import perf_counter

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix

users, items = np.frombuffer(sys.stdin.buffer.read(), np.int32).reshape(-1, 2).T
user_items = csr_matrix((np.ones(len(users), np.float32), (users, items)))
model = AlternatingLeastSquares(factors=64, iterations=3, num_threads=1, random_state=0)
model.fit(user_items, show_progress=False)
request_users = np.random.default_rng(0).choice(users, 10_000).tolist()
histories = [user_items[user] for user in request_users]
start = perf_counter()
for user, history in zip(request_users, histories, strict=True):
    model.recommend(user, history, N=10)
print((perf_counter() - start) / len(request_users))
