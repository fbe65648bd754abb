"""Choosing parameters by measurement: the order of a search, and the records that it leaves."""
