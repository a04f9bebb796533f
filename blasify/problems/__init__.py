"""What is to be computed: frozen, hashable descriptions that hold no arrays."""
