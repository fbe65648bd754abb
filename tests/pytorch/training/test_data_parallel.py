"""Ranks on loopback train as one process does on the joined batch."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import ricci
from ricci.pytorch.training import exchange
from tests.pytorch.training.ranks import train
from tests.pytorch.training.twins import Twins, batch, mlp, sgd

_ON_CUDA = [pytest.param("cuda", ranks, marks=pytest.mark.gpu) for ranks in (1, 2)]


@pytest.mark.parametrize(("device", "ranks"), [("cpu", 2), *_ON_CUDA])
def test_ranks_match_one_process(device, ranks, tmp_path):
    command = [sys.executable, "-m", "tests.pytorch.training.ranks", tmp_path, device]
    loopback = dict.fromkeys(
        ["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"], "lo0" if sys.platform == "darwin" else "lo"
    )
    settings = {"cwd": Path(__file__).parents[3], "env": os.environ | loopback | {"OMP_NUM_THREADS": "1"}}
    processes = [subprocess.Popen([*command, str(rank), str(ranks)], **settings) for rank in range(ranks)]
    try:
        assert [process.wait(240) for process in processes] == [0] * ranks
    finally:
        for process in processes:
            process.kill()
    found = [torch.load(tmp_path / f"{rank}.pt") for rank in range(ranks)]
    torch.testing.assert_close(found[0], found[-1], atol=0, rtol=0)
    torch.testing.assert_close(found[0], train(device), atol=2e-5, rtol=1e-4)


def test_buckets_hold_one_type_and_leave_last_parameters_first(monkeypatch):
    monkeypatch.setattr(exchange, "BUCKET_BYTES", 64)
    parameters = [torch.empty(10), torch.empty(2).double(), torch.empty(10), torch.empty(10), torch.empty(99)]
    buckets = exchange.Buckets.of(parameters, SimpleNamespace(size=lambda: 2))
    assert buckets.members == ((4,), (3, 2), (1,), (0,))


def test_a_launched_rank_does_not_train_alone_unasked(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ricci.Error, match="init_process_group"):
        Twins(mlp(), sgd, batch())
    Twins(mlp(), sgd, batch(), data_parallel=False).train(*batch())
