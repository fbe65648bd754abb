"""Whether a traced run gave eager's results."""

import statistics

import torch

from tests.conformance.running import eagerly

# Their elements are whatever the memory held.
_UNSET = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_UNSET |= {"resize_", "resize_as_"}
_NUDGES = 5
_PARTS = {"results": "result", "arguments": "argument", "gradients": "gradient"}


def has_fixed_values(sample):
    return not sample.is_random and sample.entry.name not in _UNSET


def difference(sample, eager, actual):
    """The first difference in anything but strides, in words, or None."""
    for part, noun in _PARTS.items():
        wanted, got = getattr(eager, part), getattr(actual, part)
        if sample.entry.name == "topk" and part == "results":
            wanted = [wanted[0], _first_of_equals(*sample.call_arguments())]
        if len(wanted) != len(got):
            return f"{len(got)} {part}, not {len(wanted)}"
        for i, (a, b) in enumerate(zip(got, wanted)):
            if not isinstance(a, torch.Tensor) or not isinstance(b, torch.Tensor):
                if type(a) is not type(b) or a != b:
                    return f"{noun} {i} is {a!r}, not {b!r}"
                continue
            for name in ("shape", "dtype", "device", "layout"):
                if getattr(a, name) != getattr(b, name):
                    return f"{noun} {i} has the {name} {getattr(a, name)}, not {getattr(b, name)}"
            problem = has_fixed_values(sample) and _unlike(a, b)
            if problem and not _is_as_accurate(sample, part, i, a, b):
                return f"{noun} {i}: {problem}"
    return None


def _first_of_equals(x, k, dim=-1, largest=True, *_):
    """PyTorch leaves open which of equal elements `topk` takes. Ricci's are those of a stable sort."""
    order = x.argsort(dim=dim, descending=largest, stable=True)
    return order.narrow(dim, 0, k) if x.dim() else order


def stride_difference(eager, strides):
    for i, (wanted, got) in enumerate(zip(eager.results, strides)):
        if got is not None and wanted.numel():
            pairs = zip(wanted.shape, got, wanted.stride())
            if any(size > 1 and a != b for size, a, b in pairs):
                return f"result {i} has the strides {got}, not {wanted.stride()}"
    return None


def strides_of(observed):
    plain = (isinstance(r, torch.Tensor) and r.layout is torch.strided for r in observed.results)
    return [result.stride() if is_plain else None for result, is_plain in zip(observed.results, plain)]


def _unlike(actual, wanted):
    """By PyTorch's default tolerance for the type, never by an entry's own wider one."""
    try:
        torch.testing.assert_close(actual, wanted, equal_nan=True)
    except AssertionError as error:
        return " ".join(str(error).split("\n")[2:4])
    return None


def _is_as_accurate(sample, part, i, actual, eager):
    """Against float64: twice eager's largest error, plus some ulp of the largest value.

    Eager mode may have been lucky, so its usual error on inputs a few ulp away counts too.
    """

    def run(given, precise):
        return _wide(getattr(eagerly(given, precise), part)[i])

    if not (eager.is_floating_point() or eager.is_complex()):
        return False
    try:
        exact, twins = run(sample, True), map(sample.nudged, range(_NUDGES))
        usual = statistics.median(_largest(run(twin, False) - run(twin, True)) for twin in twins)
    except Exception:  # there is no kernel for float64, so the first comparison stands
        return False
    slack = torch.finfo(eager.dtype).eps * (16 if eager.element_size() > 2 else 2)
    # Terms of the size of the results' gradients may cancel, and Ricci rounds only those that it stores.
    least = 0.25 if part == "gradients" and eager.element_size() == 2 else 0
    actual, eager = _wide(actual), _wide(eager)
    allowed = 2 * max(_largest(eager - exact), usual) + slack * max(_largest(exact), least)
    is_near = ((actual - exact).abs() <= allowed) | torch.isclose(actual, exact, 0, 0, equal_nan=True)
    return bool((is_near | torch.isclose(actual, eager, 0, 0, equal_nan=True)).all())


def _wide(tensor):
    return tensor.detach().to_dense().to(torch.promote_types(tensor.dtype, torch.float64))


def _largest(values):
    """Of the finite magnitudes."""
    return values.abs().nan_to_num(0, 0).max().item()
