"""The tensor IR (what to compute) and the kernel IR (how), over one expression node."""

from ricci.ir import expr as expr  # First: its operators are wired to `ops` as it loads.
