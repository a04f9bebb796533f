"""From a kernel's source to a program of library calls. docs/rewrite.md follows the stages."""
