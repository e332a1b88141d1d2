"""The algorithms. `pipeline` makes a slate from the stages below, and `updates` trains them."""
