"""Front ends, each of which lowers one language to the IR."""
