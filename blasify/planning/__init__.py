"""Chooses among the routes. Only `tuning`, `wisdom` and `disk` touch a clock or a file."""
