"""One module for each way of solving a problem.

Each has `propose(problem, search)`, which yields drafts of plans, or a refusal with its reason.
A `draft` collects the steps, and `costs` says how long they should take.
Routes are pure: they touch no device, clock or file.
"""
