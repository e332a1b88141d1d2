"""Metrics as functions of plain sequences, so a whole run and a live window use the same call."""
