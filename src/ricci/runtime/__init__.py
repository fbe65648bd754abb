"""From a call to launches: an op, its arguments and variants, and the running of executables."""
