"""The types and the awkward floats that sweeps over functions share."""

import math

INTEGERS = ["uint8", "int8", "int16", "int32", "int64"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
TYPES = ["bool", *INTEGERS, *FLOATS]
SPECIAL = [0.0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 1e-3, 3, -7, 20.25, -200]
SPECIAL += [math.inf, -math.inf, math.nan]
