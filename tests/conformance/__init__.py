"""The torch.compile backend against PyTorch's OpInfo samples. Run it with `python -m tests.conformance`."""
