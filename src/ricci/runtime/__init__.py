"""From a call to launches: arguments, variants, executables, and running them."""
