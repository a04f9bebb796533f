"""The recurrences that have closed forms, one in each file.

Each has `closed_form(loop, carried, span)`, which gives None for any other recurrence. They are
listed in `recurrences._IDIOMS`.
"""
