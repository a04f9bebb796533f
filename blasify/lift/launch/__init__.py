"""The arguments of a launch, and what a rewrite is specialised on."""
