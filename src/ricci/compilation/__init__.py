"""From a tensor program to an executable. `pipeline` is the way through, and the rest are its stages."""
