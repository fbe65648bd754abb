"""Each step of the manual that does not simply run as it is written, and why.

Without an account, Python runs, and so do the commands of `reader.PLAIN_PROGRAMS`. Anything else fails.
"""

from dataclasses import dataclass, field
from enum import Enum, auto
from fnmatch import fnmatch

from tests.manual.pages import Step
from tests.support.packages import HERE


class Runs(Enum):
    """When it does not, `checks.well_formed` takes its place."""

    ALWAYS = auto()
    IF_THOROUGH = auto()
    ON_HOPPER = auto()
    NEVER = auto()


@dataclass(frozen=True)
class Account:
    page: str  # a pattern of names
    text: str  # that the step holds
    why: str = ""
    runs: Runs = Runs.ALWAYS
    edits: dict[str, str] = field(default_factory=dict)  # of its text
    quicker: dict[str, str] = field(default_factory=dict)  # edits that a thorough run does without
    then: str = ""  # a claim of the page, in Python, over its names and what the step `printed`
    elsewhere: str = ""  # the test that runs it, on data of its own
    inputs: str = ""  # for notation: its declarations. `then` also sees the schedules, as `kernels`
    needs: str = ""  # a target, a program or a folder

    def matches(self, step: Step) -> bool:
        return fnmatch(step.page.name, self.page) and self.text in step.text


def _slow(page, text, why, **more):
    return Account(page, text, why, Runs.IF_THOROUGH, **more)


def _checked(page, text, why, elsewhere=""):
    return Account(page, text, why, Runs.NEVER, elsewhere=elsewhere)


def _notation(page, text, inputs, then=""):
    return Account(page, text, inputs=inputs, then=then)


_TRAINING, _DEVICE = "tests/test_training_examples.py", "tests/pytorch/device/registered.py"
_ONE_STREAM = "kernels == ['streaming']"
_ONLY_HERE = {'["cpu"]': repr([HERE])}

# The first that matches counts.
ACCOUNTS = [
    _checked("*", "pip install", "an installation"),
    _checked("*", "apt install", "an installation"),
    _checked("*", "python -m benchmarks", "a long benchmark"),
    _checked("*", "python -m tests.", "a long run, of which `make test` has a share"),
    _checked("*", "python -m pytest", "these are the tests"),
    Account(
        "README.md", "make demo", "but for its installation", edits={"make demo": "python examples/demo.py"}
    ),
    _checked("README.md", "make test", "these are the tests"),
    _checked("README.md", "make conformance", "a long run, of which `make test` has a share"),
    _checked("models.md", "make conformance", "a long run, of which `make test` has a share"),
    _checked("*", "make differential", "a long run, of which `make test` has a share"),
    Account(
        "README.md", "softmax = ", then="np.allclose(y.sum(1), 1) and len(softmax.explain(y).kernels) == 1"
    ),
    _slow("README.md", "ricci doctor", "it opens every device"),
    _slow("README.md", "ricci bench", "it measures for seconds"),
    Account("api.md", "ricci.asarray", needs="vulkan"),
    _checked("architecture.md", "─►", "a diagram"),
    Account("c-interface.md", "-t cpu -o", quicker={"-t cpu": "-t cpu:x86-64"}),
    _slow("c-interface.md", "--sources project", "it is for the builds below"),
    _slow("c-interface.md", "build-arm", "a build", needs="aarch64-linux-gnu-gcc"),
    _slow("c-interface.md", "cmake -S", "a build", needs="cmake"),
    Account("cutlass.md", "cutlass build", "nvcc takes half a minute for each of 31 kernels", Runs.ON_HOPPER),
    Account("cutlass.md", "cutlass profile", "it runs the kernels", Runs.ON_HOPPER),
    Account("cutlass.md", "ricci.cutlass.load", "it runs the kernels", Runs.ON_HOPPER),
    _slow("device.md", "ricci.device(", "it needs a process of its own, which imports PyTorch"),
    _checked("device.md", "mnist.py", "it trains for long", f"{_DEVICE}::test_the_mnist_example_anywhere"),
    _checked("device.md", "llama.py", "it downloads a model", f"{_DEVICE}::test_the_llama_example_anywhere"),
    Account("memory.md", "ricci plan", then="'5,120' in printed"),
    Account("migrating.md", "autort.export", quicker={'"tune:2"': '"~N~:[1,256,1]"'}),
    Account("migrating.md", "antares save", quicker={"STEP=20 ": "", "S = 512": "S = 32"}),
    _slow("migrating.md", "antares compile", "a build", needs="cmake"),
    _checked("models.md", "llama.py --random", "it takes 14 GB"),
    _checked(
        "models.md",
        "llama.py",
        "it downloads a model",
        "tests/test_llama_example.py::test_greedy_text_is_that_of_transformers",
    ),
    Account("models.md", "ricci.explain", then="model[0].weight.grad.any() and 'fallback' in printed"),
    _slow("new-back-end.md", "-t opencl", "it measures the device's roofline", needs="opencl"),
    _notation("notation.md", "peak[N]", "x=float32[4, 8]", "np.allclose(y.sum(1), 1)"),
    _notation("notation.md", "count[B]", "pixel=uint8[50]", "count.sum() == 50"),
    _notation("notation.md", "positive[N]", "x=float32[4, 8]", "np.allclose(positive, x.clip(0).sum(1))"),
    _notation(
        "notation.md",
        "p[H, Q, K]",
        "q=float32[4, 64, 16] k=float32[1, 64, 16] v=float32[1, 64, 16] scale=float32",
        _ONE_STREAM,
    ),
    Account("packages.md", '"m.ricci", targets', quicker=_ONLY_HERE),
    _slow("packages.md", "classifier", "it is built for four targets, and trains on 60,000 images"),
    _slow("packages.md", "--extract step", "it needs the step above"),
    _slow(
        "packages.md", "x86-64/train", "it needs the step above", needs="/usr/share/datasets/fashion-mnist"
    ),
    _slow("packages.md", "-t cpu,cuda", "it is built for ten targets"),
    _slow("packages.md", "torch.export.save", "it is for the cross build below"),
    _slow("packages.md", "model.pt2 -o", "a cross build", needs="aarch64-linux-gnu-gcc"),
    _slow("packages.md", "net.py:model", "it is traced twice, and scheduled for three targets"),
    Account("pytorch.md", "export.load", then="torch.allclose(gate(g.detach(), u.detach()), swiglu(g, u))"),
    Account("pytorch.md", "def tropical", then="printed.count('contraction') == 1"),
    _notation("sequences.md", "scan T", "x=float32[2, 9]", "np.allclose(y, x.cumsum(1), atol=1e-5)"),
    _notation(
        "sequences.md",
        "h[B, T, D] =",
        "a=float32[2, 5, 3] x=float32[2, 5, 3] move=float32[3, 3] emit=float32[5, 3]"
        " cost=float32[5] parent=int32[5]",
    ),
    _notation("sequences.md", "ptr[R]", "val=float32[6] x=float32[4] col=int32[6] ptr=int32[5] t=float32[4]"),
    _notation("sequences.md", "argtop", "x=float32[3, 20]", "(top == -np.sort(-x)[:, :8]).all()"),
    _notation(
        "sequences.md",
        "page[B",
        "q=float32[2, 4, 16] k=float32[4, 16, 1, 16] v=float32[4, 16, 1, 16] page=int32[2, 4]"
        " used=int32[2] scale=float32",
        _ONE_STREAM,
    ),
    Account("training.md", "CosineAnnealingLR", then="loss < 0.5"),
    _slow("training.md", "2 ranks.py", "two more processes import PyTorch"),
    _checked(
        "training.md", "--fetch", "a download", f"{_TRAINING}::test_missing_files_are_fetched_on_request"
    ),
    _slow("training.md", "--data FOLDER", "it trains", edits={"FOLDER": "digits --device cpu"}),
    _checked("training.md", "python examples/", "it trains for minutes", f"{_TRAINING}::test_accuracy"),
    Account("tuning.md", "op.tune(", quicker={"trials=32": "trials=1"}),
    _slow("tuning.md", "ricci tune", "a search"),
    Account("tuning.md", "ricci.profile", then="len(p.kernels) == 1 and open('trace.json').read(1) == '{'"),
    _slow("tutorial.md", "norm.tune", "a search"),
    Account("tutorial.md", "ricci.package", quicker=_ONLY_HERE),
]


def account_of(step: Step) -> Account | None:
    return next((account for account in ACCOUNTS if account.matches(step)), None)
