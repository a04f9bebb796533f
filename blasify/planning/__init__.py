"""Chooses among the routes. Only `tuning` and `wisdom` touch a clock or a file."""
