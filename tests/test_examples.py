"""The examples check their own results."""

import numpy as np
import pytest

import ricci
from tests.support.effort import on_opencl_only_if_thorough


def test_shortest_paths():
    pytest.importorskip("scipy")
    from examples import shortest_paths

    shortest_paths.main()


def test_viterbi_finds_the_likeliest_of_all_sequences():
    from examples import viterbi

    viterbi.main()
    _, faces = viterbi.play(games=64, throws=8)
    every = [viterbi.log_probability(np.array(dice)[:, None], faces) for dice in np.ndindex(*[2] * 8)]
    np.testing.assert_allclose(viterbi.decode(faces)[1], np.max(every, 0))


def test_a_max_plus_network_learns():
    pytest.importorskip("torch")
    from examples import maxplus_network

    assert maxplus_network.main() > 0.93


def test_selective_scan():
    from examples import selective_scan

    selective_scan.main()
    report = ricci.op(selective_scan.TEXT).explain(**selective_scan.draw(2, 500, 256, 16))
    assert (len(report.kernels), report.arena_bytes) == (1, 0)


def test_paged_decoding_streams(compiled_target, capsys):
    on_opencl_only_if_thorough(compiled_target)
    from examples import paged_decoding

    paged_decoding.main(compiled_target)
    assert "streaming" in capsys.readouterr().out
