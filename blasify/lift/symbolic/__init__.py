"""Terms, exact integers, and proofs about them. Nothing here knows of kernels."""
