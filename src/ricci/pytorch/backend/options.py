"""What `torch.compile(..., options=...)` may say."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from ricci.errors import ArgumentError


@dataclass(frozen=True)
class Options:
    vendor: bool = True  # whether a large product may go to the vendor's library
    tune: int = 0  # trials for each kernel

    @staticmethod
    def of(given: Mapping[str, Any] | None) -> "Options":
        known = [field.name for field in fields(Options)]
        for name in given or {}:
            if name not in known:
                raise ArgumentError(f"{name!r} is not an option. The options are {' and '.join(known)}.")
        options = Options(**given or {})
        if type(options.vendor) is not bool:
            raise ArgumentError(f"the option `vendor` is True or False, not {options.vendor!r}")
        if type(options.tune) is not int or options.tune < 0:
            raise ArgumentError(f"the option `tune` is a number of trials, not {options.tune!r}")
        return options
