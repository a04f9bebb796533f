"""Text for people. Nothing in blasify reads it or executes it."""
