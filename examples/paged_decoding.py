"""One step of decoding over a paged cache, as in a language model's server. It is one kernel."""

import numpy as np

import ricci


def text(page_size: int, group: int) -> str:
    """Past a sequence's length nothing is read, so unused slots and table entries may hold anything."""
    cached = f"[page[B, K // {page_size}], K % {page_size}, H // {group}, D].when(K < used[B], 0.0)"
    return f"""
        p[B, H, K] +=! q[B, H, D] * k{cached} where K in page.size(1) * {page_size}
        s[B, H, K] = (p[B, H, K] * scale).when(K < used[B], -inf)
        l[B, H] logsumexp=! s[B, H, K]
        o[B, H, D] +=! exp(s[B, H, K] - l[B, H]) * v{cached}
    """


def main(target: str | None = None) -> None:
    rng, lengths, heads, depth = np.random.default_rng(0), [5, 130, 48], 2, 32
    k, v = np.full((2, 20, 16, heads, depth), np.nan, np.float32)
    page, free = np.full((len(lengths), 9), -1, np.int32), iter(rng.permutation(len(k)))
    q = rng.standard_normal((len(lengths), 4 * heads, depth), np.float32)
    expected = np.empty_like(q)
    for sequence, length in enumerate(lengths):
        keys, values = rng.standard_normal((2, length, heads, depth), np.float32)
        for position in range(length):
            if position % 16 == 0:
                page[sequence, position // 16] = next(free)
            slot = page[sequence, position // 16], position % 16
            k[slot], v[slot] = keys[position], values[position]
        weights = np.exp(np.einsum("hd,khd->hk", q[sequence], keys.repeat(4, 1)) / depth**0.5)
        expected[sequence] = np.einsum("hk,khd->hd", weights / weights.sum(1)[:, None], values.repeat(4, 1))

    attend = ricci.op(text(page_size=16, group=4), target=target)
    inputs = {"scale": depth**-0.5, "q": q, "k": k, "v": v, "page": page, "used": np.array(lengths, np.int32)}
    np.testing.assert_allclose(attend(**inputs), expected, atol=1e-5)
    print(attend.explain(**inputs))


if __name__ == "__main__":
    main()
