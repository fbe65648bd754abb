"""Checks and times whole models under Ricci, beside eager PyTorch and torch.compile, in one run."""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import Any

from benchmarks.model_tables import DEEP, tables
from benchmarks.publish import Run, replace_section
from benchmarks.remote import Remote, SideFailed

MODELS = ("mlp_train", "resnet18_train", "gpt2_prefill", "llama_decode")
SIDES = ("eager", "compile", "ricci", "no-vendor", "int4", "step", "graphed")
PARTS = ("first", "steps", "memory", "counts", "layers")
_COMPILERS = ("compile", "ricci")
_PEERS = ("eager", "compile", "graphed")
_WARM_AT_ONCE = 5  # of a side's processes, each of which holds a model
_START = time.perf_counter()


def _applies(side: str, model: str, device: str) -> bool:
    trains = model.endswith("_train")
    only = {"int4": model == "llama_decode", "step": trains, "graphed": trains and device == "cuda"}
    return only.get(side, True)


def _end(remotes: list[Remote]) -> None:
    for remote in remotes:
        remote.dismiss()
    for remote in remotes:
        remote.join()


class Contest:
    """The sides of one model. Only one works while a time is taken; the rest of the work is done at once."""

    def __init__(self, model: str, options: argparse.Namespace, run: Run, caches: str) -> None:
        self.model, self.options, self.run, self.caches = model, options, run, caches
        self.sides = [side for side in options.sides if _applies(side, model, run["device"])]
        self.started: list[Remote] = []
        self.live: dict[str, Remote] = {}
        self.warm_turns = range(options.warm_starts)

    def start(self, name: str, side: str, depth: int = 1) -> None:
        caches, run = os.path.join(self.caches, side, str(depth)), self.run
        remote = Remote(caches, self.options.patience, side, self.model, run["size"], run["device"], depth)
        self.live[name] = remote
        self.started.append(remote)

    def close(self) -> None:
        _end(self.started)

    def ask(self, names: Iterable[str], method: str) -> None:
        for name in filter(self.live.__contains__, names):
            self.live[name].ask(method)

    def answer(self, name: str, method: str | None = None) -> Any:
        """None for a failure. The side then drops out, unless that was only a question about it."""
        if method:
            self.ask([name], method)
        try:
            return self.live[name].answer() if name in self.live else None
        except SideFailed as failure:
            if method not in ("peak_bytes", "error"):
                del self.live[name]
            self.say(f"{name} FAILED: {failure}")
            self.record("failed", name, str(failure).strip().splitlines()[-1])
            return None

    def say(self, text: str) -> None:
        print(f"{time.perf_counter() - _START:4.0f} s  {self.model:15} {text}", file=sys.stderr, flush=True)

    def record(self, quantity: str, side: str, value: Any) -> None:
        if value is None:
            return
        self.run["models"].setdefault(self.model, {}).setdefault(quantity, {})[side] = value
        self.say(f"{quantity:7} {side:10} {f'{value:.4g}' if isinstance(value, float) else value}")
        if self.options.save:
            self.options.save.write_text(json.dumps(self.run, indent=1))

    def measure(self) -> None:
        parts = set(self.options.parts)
        timed_from_cold = [side for side in self.sides if side in _COMPILERS and "first" in parts]
        if "layers" in parts and "ricci" not in timed_from_cold:
            self.start("shallow", "ricci", depth=1)
        if "layers" in parts:
            self.start("deep", "ricci", depth=DEEP)
        for side in timed_from_cold:
            for name in ("cold", *(f"warm {turn}" for turn in self.warm_turns[1:_WARM_AT_ONCE])):
                self.start(f"{side}, {name}", side)
        for side in self.sides if parts & {"steps", "memory", "counts"} else timed_from_cold:
            self.start(side, side)
        self.ask(set(self.sides).difference(timed_from_cold), "first_call")
        for name in list(self.live):
            self.answer(name)
        self.say("started")
        self.time_first_calls(timed_from_cold)
        for side in self.sides if parts & {"steps", "memory"} else ():
            self.record("skips", side, self.answer(side, "settle") or None)
        for side in self.sides if "memory" in parts else ():
            self.record("memory", side, self.answer(side, "peak_bytes"))
        if "steps" in parts:
            self.time_steps()
        if "counts" in parts:
            self.ask(own := [side for side in self.sides if side not in _PEERS], "counts")
            for side in own:
                self.record("counts", side, self.answer(side))

    def time_first_calls(self, sides: list[str]) -> None:
        cold = {}
        for side in sides:
            cold[side] = self.answer(f"{side}, cold", "first_call")
            self.record("cold", side, cold[side])
            if cold[side] is None:
                self.live.pop(side, None)  # it would only fail again
        warm: dict[str, list[float]] = {side: [] for side in sides if cold[side] is not None}
        for turn in self.warm_turns:
            if turn and turn % _WARM_AT_ONCE == 0:
                self.renew_warm(warm, self.warm_turns[turn : turn + _WARM_AT_ONCE])
            for side in warm:  # a machine's speed drifts
                if seconds := self.answer(f"{side}, warm {turn}" if turn else side, "first_call"):
                    warm[side].append(seconds)
        for side, times in warm.items():
            self.say(f"warm    {side:10} each: {', '.join(f'{seconds:.3g}' for seconds in times)}")
            self.record("warm", side, statistics.median(times) if times else None)
        if "layers" in self.options.parts:
            self.record("layers", "shallow", cold.get("ricci") or self.answer("shallow", "first_call"))
            self.record("layers", "deep", self.answer("deep", "first_call"))

    def renew_warm(self, sides: Iterable[str], turns: range) -> None:
        """Ends the processes that have had their turn, and waits until those of these turns are ready."""
        _end([self.live.pop(name) for name in list(self.live) if ", warm" in name])
        names = {f"{side}, warm {turn}": side for side, turn in product(sides, turns)}
        for name, side in names.items():
            self.start(name, side)
        for name in names:
            self.answer(name)

    def time_steps(self) -> None:
        for side in self.sides:
            if side != "eager":
                self.record("error", side, self.answer(side, "error"))
        times: dict[str, list[float]] = {side: [] for side in self.sides}
        for _ in range(self.options.turns):  # the sides take turns, since a machine's speed drifts
            for side in self.sides:
                times[side] += self.answer(side, "turn") or []
        for side in filter(self.live.__contains__, self.sides):
            self.record("step", side, statistics.median(times[side]))


def _run(options: argparse.Namespace) -> Run:
    import torch

    from benchmarks.measure import machine

    device = options.device or ("cuda" if torch.cuda.is_available() else "cpu")
    size = "tiny" if options.tiny else device
    run: Run = {"device": device, "size": size, "machine": machine(device), "models": {}}
    for model in options.models or MODELS:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as caches:
            contest = Contest(model, options, run, caches)
            try:
                contest.measure()
            finally:
                contest.close()
    return run


def merged(runs: list[Run]) -> Run:
    """A later run replaces a quantity for all sides, so that every ratio is still that of one run."""
    if len({(run["machine"], run["size"]) for run in runs}) > 1:
        sys.exit("these results come from different machines or sizes")
    models: dict[str, Any] = {}
    for run in runs:
        for name, row in run["models"].items():
            models[name] = models.get(name, {}) | {"failed": {}} | row
    return runs[0] | {"models": models}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.models", description=__doc__)
    parser.add_argument("models", nargs="*", help=f"of {', '.join(MODELS)}; all by default")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="default: cuda if there is one")
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES, help="all by default")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS[:-1], help="default: not layers")
    parser.add_argument("--warm-starts", type=int, default=3, metavar="N", help="since Dynamo's time varies")
    parser.add_argument("--turns", type=int, default=7, metavar="N", help="of each side's steps")
    parser.add_argument("--tiny", action="store_true", help="tiny sizes, to try the benchmark itself")
    parser.add_argument("--patience", type=float, default=900, metavar="SECONDS", help="then a side fails")
    parser.add_argument("--save", type=Path, metavar="FILE", help="write the results as JSON, as they come")
    parser.add_argument("--load", type=Path, nargs="+", metavar="FILE", help="use saved results instead")
    parser.add_argument("--publish", nargs="?", const="", metavar="SECTION", help="rewrite its part of docs/")
    options = parser.parse_args(arguments)
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    options.sides = [side for side in SIDES if side in options.sides]
    run = merged([json.loads(path.read_text()) for path in options.load]) if options.load else _run(options)
    print(tables(run), flush=True)
    rows = run["models"].items()
    errors = {f"{name} ({side})": error for name, row in rows for side, error in row.get("error", {}).items()}
    if wrong := [name for name, error in errors.items() if error > 1 and not name.endswith("(compile)")]:
        sys.exit(f"wrong results: {', '.join(wrong)}")
    if failed := [f"{name} ({side})" for name, row in rows for side in row.get("failed", ())]:
        sys.exit(f"could not run: {', '.join(failed)}")
    if options.publish is not None:
        replace_section("models.md", options.publish or run["device"], tables(run))


if __name__ == "__main__":
    main()
