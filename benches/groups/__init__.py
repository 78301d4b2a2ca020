"""One module for each thing that can grow large."""
