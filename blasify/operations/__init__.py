"""The public operations: arguments in, a problem out, and the call that runs its plan."""
