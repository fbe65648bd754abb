"""Feeds Ricci's own parsers with damaged samples. Each must give a result or a `ricci.Error`."""
