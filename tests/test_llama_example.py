"""examples/llama.py, on a tiny random checkpoint."""

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

import ricci  # noqa: E402
from examples import llama  # noqa: E402
from tests.support.llama_checkpoint import save_checkpoint  # noqa: E402

_PROMPT = "w5 w9 w3"


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return save_checkpoint(tmp_path_factory.mktemp("llama"))


def test_greedy_text_is_that_of_transformers(checkpoint, capsys):
    model = transformers.LlamaForCausalLM.from_pretrained(checkpoint)
    expected = model.generate(torch.tensor([[5, 9, 3]]), max_length=16, do_sample=False)[0, 3:].tolist()
    options = ["--model", checkpoint, "--device", "cpu", "--cache", "16"]
    assert llama.main([_PROMPT, *options]) == expected and len(set(expected)) > 3
    printed = capsys.readouterr()
    assert printed.out.split() == [f"w{token}" for token in expected] and "tokens per second" in printed.err


def test_the_int4_step_has_no_fallback(checkpoint):
    model = transformers.LlamaForCausalLM.from_pretrained(checkpoint)
    llama.quantise(model, 32)

    def check(step):
        def run(tokens):
            report = ricci.explain(step, tokens)
            assert report.kernels and not report.fallbacks
            return torch.compile(step, backend="ricci", fullgraph=True)(tokens)

        return run

    found, expected = (
        list(llama.Generator(model, 8, way).generate([5, 9, 3], 2)) for way in (check, lambda f: f)
    )
    assert found == expected


@pytest.mark.parametrize("tokens", [1, 5])
def test_int4_is_exact_on_weights_of_sixteen_levels(tokens):
    torch.manual_seed(0)
    linear, levels = torch.nn.Linear(576, 7), torch.randint(-8, 8, (7, 9, 64))
    levels[:, :, 3], scales = -8, torch.randn(7, 9, 1) / 100
    scales[0, 0] = 0
    linear.weight.data = (levels * scales).flatten(1)
    x = torch.randn(1, tokens, 576)
    torch.testing.assert_close(llama.Int4Linear(linear, group=128)(x), linear(x))


def test_mistakes_are_named(checkpoint, tmp_path):
    with pytest.raises(SystemExit, match=r"cannot load .*absent"):
        llama.main(["--model", str(tmp_path / "absent")])
    transformers.GPT2Config().save_pretrained(tmp_path)
    with pytest.raises(SystemExit, match="a gpt2 model, not a Llama"):
        llama.main(["--model", str(tmp_path)])
    with pytest.raises(SystemExit, match="the prompt has 3 tokens, but this --cache takes 1 to 2"):
        llama.main([_PROMPT, "--model", checkpoint, "--cache", "3"])
