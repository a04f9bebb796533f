"""One module for each way of solving a problem.

Each has `propose(problem, search)`, which yields drafts of plans, or a refusal with its reason.
Routes are pure: they touch no device, clock or file.
"""
