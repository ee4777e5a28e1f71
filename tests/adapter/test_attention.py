"""scaled_dot_product_attention on each family of kernels."""

import functools
import itertools
import math

import pytest

from .checks import (
    DEVICE,
    ON_GPU,
    TYPES,
    F,
    check_as_stock,
    error_of,
    layout_of,
    left_to_pytorch,
    normal,
    on_our_kernels,
    stock,
    torch,
    unaligned,
)

TILED = ["half2", "split", "ffma"]
SHARP_SIZES = {"heads": 4, "queries": 1024, "keys": 4096} if ON_GPU else {"heads": 1, "queries": 64, "keys": 1024}


def bound(family, dtype):
    """Twice the typical bound of the level that admits the kernel."""
    if family.startswith("half2"):
        return {"float16": 3e-3, "bfloat16": 6e-3, "float32": 6e-3}[dtype]
    return {"float16": 1e-3, "bfloat16": 6e-3, "float32": 2e-5}[dtype]


def reference(q, k, v, attn_mask=None, is_causal=False, scale=None, enable_gqa=False):
    q, k, v = q.double(), k.double(), v.double()
    if enable_gqa:
        k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool, device=DEVICE).tril()
    if attn_mask is not None:
        scores = scores.masked_fill(~attn_mask, -math.inf) if attn_mask.dtype is torch.bool else scores + attn_mask
    hidden = (scores == -math.inf).all(-1, keepdim=True)
    return scores.masked_fill(hidden, 0).softmax(-1).masked_fill(hidden, 0) @ v


def attend(family, q, k, v, **options):
    with on_our_kernels("attention", f"attention_{family}"):
        return F.scaled_dot_product_attention(q, k, v, **options)


def check(family, q, k, v, **options):
    """Returns the error."""
    error = error_of(attend(family, q, k, v, **options), reference(q, k, v, **options))
    print(f"error {error:.2e}")
    assert error <= bound(family, str(q.dtype).removeprefix("torch."))
    return error


def inputs(dtype, batch=1, heads=2, kv_heads=None, queries=70, keys=97, dim=64, value_dim=None, deviation=1):
    kv = batch, kv_heads or heads, keys
    return (
        normal((batch, heads, queries, dim), dtype, deviation),
        normal((*kv, dim), dtype, deviation),
        normal((*kv, value_dim or dim), dtype),
    )


def sizes_for(family):
    few = {"queries": 3, "keys": 300}
    short = {"queries": 9, "keys": 27}
    sizes = {"few": few, "few_ranges": few, "short": short, "half2_short": short, "half2_cross": {"keys": 77}}
    return sizes.get(family, {})


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(
    ("dim", "value_dim"),
    [
        (40, 40),
        (64, 64),
        (80, 80),
        (128, 128),
        (160, 160),
        (512, 512),
        (640, 640),
        (64, 1024),
        (192, 128),
        (5, 259),
        (33, 7),
    ],
)
@pytest.mark.parametrize("family", TILED)
def test_head_sizes(family, dim, value_dim, dtype):
    sizes = {"batch": 2, "heads": 3, "queries": 1025, "keys": 777} if ON_GPU else {"heads": 1, "keys": 137}
    error = check(family, *inputs(dtype, dim=dim, value_dim=value_dim, **sizes))
    if family == "half2" and dtype != "bfloat16":
        assert error > 4e-4, "it fled to fp32, which is right but slow"


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(
    ("dim", "value_dim"), [(8, 8), (40, 40), (128, 128), (160, 160), (256, 256), (33, 70), (512, 300)]
)
@pytest.mark.parametrize("family", ["few", "few_ranges"])
def test_decoding(family, dim, value_dim, dtype):
    for heads, kv_heads, queries in [(2, 2, 1), (8, 2, 1), (3, 1, 2)]:
        q, k, v = inputs(dtype, 2, heads, kv_heads, queries, 4097 if ON_GPU else 261, dim, value_dim)
        check(family, q, k, v, enable_gqa=True)


@pytest.mark.parametrize(("family", "dtype"), [*itertools.product(["short"], TYPES), ("half2_short", "float16")])
def test_attention_over_frames(family, dtype):
    for queries, keys, dim in [(16, 16, 40), (25, 25, 160), (1, 32, 9), (131, 3, 64)]:
        check(family, *inputs(dtype, 5, 4, 2, queries, keys, dim), enable_gqa=True, is_causal=keys == 25)


@pytest.mark.parametrize("family", ["half2_short"])
def test_a_mean_over_frames_in_half2_holds_values_of_any_size(family):
    q, k, v = inputs("float16", 8, queries=16, keys=16, dim=40, deviation=3)
    assert check(family, q, k, v) > 3e-4, "it fled to fp32"
    for values in (v * 2e-4, v * 1e4, torch.full_like(v, 65504)):
        check(family, q, k, values)


@pytest.mark.parametrize("deviation", [1, 1.5, 2, 3, 5, 30])
@pytest.mark.parametrize("family", ["half2_cross"])
def test_attention_to_a_prompt(family, deviation):
    for keys, dim in [(77, 64), (80, 40), (17, 33)]:
        q, k, v = inputs("float16", 2, 2, 1, 2000 if ON_GPU else 200, keys, dim, deviation=deviation)
        check(family, q, k, v, enable_gqa=True)
    q, k, v = inputs("float16", keys=77, deviation=deviation)
    check(family, q, k + normal((64,), "float16", 10), v)
    # One token stands out, and the padding after it is all the same.
    which = torch.tensor([0] + [1, 2] * 38, device=DEVICE)
    check(family, q, k[:, :, which], v[:, :, which])
    for values in (v * 2e-4, v * 1e4, torch.full_like(v, 65504)):
        check(family, q, k, values)


@pytest.mark.parametrize("rows", [[3], [0, 5, 10, 15], [1, 2, 6, 7, 12]])
@pytest.mark.parametrize("factor", [2, 4])
def test_a_few_sharp_rows_over_a_prompt_are_repaired(rows, factor):
    q, k, v = inputs("float16", heads=8, keys=77)
    q[:, :, rows] *= factor
    check("half2_cross", q, k, v)


@pytest.mark.parametrize("key", [10, 100])
def test_a_large_key_counts_in_either_half_of_its_tile(key):
    q, k, v = inputs("float16", keys=128)
    k[:, :, key] *= 3000
    check("half2", q, k, v)


@pytest.mark.parametrize(("dtype", "expected"), [("float16", "half2"), ("bfloat16", "half2"), ("float32", "split")])
def test_the_default_precision_admits_half2_for_16_bits(dtype, expected):
    check(expected, *inputs(dtype, queries=200, keys=200))


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (64, 64), (200, 200), (65, 300), (150, 70)])
@pytest.mark.parametrize("family", ["half2", "split"])
def test_causal_with_unequal_lengths_and_grouped_queries(family, queries, keys):
    for dim in (32, 200):
        check(family, *inputs("float16", 1, 4, 2, queries, keys, 16, dim), is_causal=True, enable_gqa=True)


@pytest.mark.parametrize("family", ["few"])
def test_causal_with_few_queries(family):
    check(family, *inputs("float16", queries=9), is_causal=True)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("family", ["half2", "split", "few", "few_ranges", "short"])
def test_masks(family, dtype):
    q, k, v = inputs(dtype, batch=2, dim=32, **sizes_for(family))
    queries, keys = q.shape[2], k.shape[2]
    for shape in [(queries, keys), (2, 1, 1, keys), (2, 2, queries, keys)]:
        check(family, q, k, v, attn_mask=normal(shape, dtype) > 0)
        check(family, q, k, v, attn_mask=normal(shape, dtype, 3).masked_fill(normal(shape, dtype) > 1, -math.inf))
    check(family, q, k, v, attn_mask=normal((keys, queries), dtype).mT)
    lowest = torch.finfo(q.dtype).min
    check(
        family,
        q,
        k,
        v,
        attn_mask=q.new_zeros(queries, keys).masked_fill(torch.arange(keys, device=DEVICE) < keys - 20, lowest),
    )


@pytest.mark.parametrize("family", ["half2", "split", "few", "few_ranges", "short"])
def test_a_fully_masked_row_is_as_in_pytorchs_fp32(family):
    q, k, v = inputs("bfloat16", **sizes_for(family))
    hidden = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool, device=DEVICE)
    hidden[1] = False
    for mask in (hidden, q.new_zeros(hidden.shape).masked_fill(~hidden, torch.finfo(q.dtype).min)):
        ours = attend(family, q, k, v, attn_mask=mask)
        with stock(), torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            theirs = F.scaled_dot_product_attention(
                q.float(), k.float(), v.float(), mask if mask is hidden else mask.float()
            )
        assert error_of(ours[:, :, 1], theirs[:, :, 1].double()) <= 6e-3


@pytest.mark.parametrize("scale", [0.03, -0.2, 0.0])
@pytest.mark.parametrize("family", ["half2", "split", "few", "short", "half2_short", "half2_cross"])
def test_scale(family, scale):
    check(family, *inputs("float16", **sizes_for(family)), scale=scale)


@pytest.mark.parametrize(
    ("family", "dtype"),
    [
        *itertools.product(["half2", "split", "few", "few_ranges", "short"], ["float16", "float32"]),
        ("half2_short", "float16"),
        ("half2_cross", "float16"),
    ],
)
def test_strided_and_broadcast_inputs(family, dtype):
    q, k, v = inputs(dtype, batch=2, dim=24, **sizes_for(family))
    check(family, *(x.transpose(1, 2).contiguous().transpose(1, 2) for x in (q, k, v)))
    check(family, *(x.mT.contiguous().mT for x in (q, k, v)))
    check(family, *map(unaligned, (q, k, v)))
    check(family, *(F.pad(x, (0, 3), value=math.nan)[..., :-3] for x in (q, k, v)))
    check(family, q, k[:1, :1], v[:1, :1])
    check(family, q[0], k[0], v[0])
    check(family, q[0, 0], k[0, 0], v[0, 0])


@pytest.mark.every_release
@pytest.mark.parametrize("back_end", ["default", "MATH", "FLASH_ATTENTION", "EFFICIENT_ATTENTION"])
def test_the_result_is_laid_out_as_pytorchs(back_end):
    q, k, v = inputs("float16", batch=2, queries=40)
    every = torch.nn.attention.SDPBackend
    chosen = (
        [every.FLASH_ATTENTION, every.CUDNN_ATTENTION, every.EFFICIENT_ATTENTION]
        if back_end == "default"
        else [getattr(every, back_end)]
    )
    for tensors in [(q, k, v), [x.transpose(1, 2).contiguous().transpose(1, 2) for x in (q, k, v)]]:
        with torch.nn.attention.sdpa_kernel([*chosen, every.MATH]):
            ours = attend("", *tensors)
            with stock():
                theirs = F.scaled_dot_product_attention(*tensors)
        # The CPU's fused kernel has a layout of its own in old releases.
        if ON_GPU or back_end == "MATH":
            assert layout_of(ours) == layout_of(theirs)
        assert error_of(ours, reference(*tensors)) < 3e-3


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("dim", [64, 128])
@pytest.mark.parametrize("deviation", [1.4, 1.7, 2, 3, 5, 30])
@pytest.mark.parametrize("family", ["half2"])
def test_sharp_scores(family, deviation, dim, dtype):
    tensors = inputs(dtype, dim=dim, deviation=deviation, **SHARP_SIZES)
    error, exact = check(family, *tensors), reference(*tensors)
    if dtype == "float16" and deviation <= 3:
        assert error > 1.25 * error_of(exact.half(), exact), "it fled to fp32, which is right but slow"


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("deviation", [1, 3])
@pytest.mark.parametrize("family", ["half2", "split"])
def test_keys_with_offsets(family, deviation, dtype):
    q, k, v = inputs(dtype, dim=128, deviation=deviation, **SHARP_SIZES)
    check(family, q, k + normal((128,), dtype, 10), v)


@pytest.mark.parametrize("family", ["half2"])
def test_sharp_scores_of_other_kinds(family):
    q, k, v = inputs("float16", heads=1, queries=200, keys=200, deviation=2.5)
    check(family, q, k, v, is_causal=True)
    check(family, q, k, v, attn_mask=normal((200, 200), "float16", 4))
    check(family, q, q * 0.3 + k * 0.2, v)
    # The mask cancels most of each score.
    check(family, q, k, v, attn_mask=(-0.9 / 8 * q.float() @ k.float().mT).half())
    # Two clusters of keys, which no one centre serves.
    check(family, q, k * 0.1 + normal((2, 64), "float16", 4).repeat(100, 1), v)
    outliers = torch.ones(64, device=DEVICE).index_fill(0, torch.tensor([3, 40], device=DEVICE), 6).half()
    check(family, q * outliers * 0.3, k * outliers * 0.3, v)


@pytest.mark.parametrize("family", ["half2"])
def test_sharp_scores_that_keep_rising_fill_the_notes_and_stay_in_half2(family):
    q, k, v = inputs("float16", heads=1, queries=64, keys=2048, deviation=2)
    # A mask keeps all of the keys in one block.
    error = check(family, q, k, v, attn_mask=torch.linspace(-32, 0, 2048, device=DEVICE)[None])
    assert error > 3e-4, "it fled to fp32, which is right but slow"


@pytest.mark.parametrize("family", ["half2"])
def test_many_small_weights_beside_a_sink_stay_in_half2(family):
    """Each is too small for the usual repair, but together they hold most of the row."""
    q, k, v = inputs("float16", heads=1, queries=64, keys=128, deviation=0.3)
    q[..., :8], k[..., :8] = 5, 0
    k[..., 0, :8], k[..., 1:25, :8] = 4, 3.4
    assert check(family, q, k, v) > 2.6e-4, "it fled to fp32, which is right but slow"


@pytest.mark.parametrize("dim", [160, 320])
@pytest.mark.parametrize("family", ["half2"])
def test_sharp_scores_of_wide_heads_are_repaired(family, dim):
    tensors = inputs("float16", heads=1, queries=64, keys=300, dim=dim, deviation=2)
    assert check(family, *tensors) > 3e-4, "it fled to fp32, which is right but slow"


@pytest.mark.parametrize("family", ["half2"])
def test_a_nan_in_a_mask_spoils_only_its_own_row(family):
    q, k, v = inputs("float16", heads=1, queries=16, keys=128, deviation=2)
    q[..., 0, :] = 0
    mask = torch.zeros(16, 128, device=DEVICE).half()
    mask[0, 0], mask[0, 16] = 5, math.nan
    check(family, q, k, v, attn_mask=mask)


@pytest.mark.parametrize("family", ["half2"])
def test_a_repair_does_not_cancel_a_row_whose_mask_rounds_its_scores(family):
    """Beside -1e9, a score above 32 counts as 64, and one below as 0."""
    q, k, v = inputs("float16", heads=1, queries=512, keys=40, deviation=0.05)
    q[..., 0], k[..., 0], k[..., 0, 0] = 16, 0, 16
    v[:] = 1
    assert (attend(family, q, k, v, attn_mask=torch.full((1, 40), -1e9, device=DEVICE)) - 1).abs().max() < 2e-3


@pytest.mark.parametrize("sink", [0, 20])
@pytest.mark.parametrize("family", ["half2"])
def test_a_sink_does_not_round_the_other_keys_away(family, sink):
    q, k, v = inputs("float16", heads=1, queries=64, keys=256, deviation=0.05)
    q[..., 0] = 8
    for gap in (7.7, 8, 8.5):
        k[..., 0], k[..., sink, 0] = 0, gap
        check(family, q, k, 1 + 0.1 * v)


@pytest.mark.parametrize("deviation", [2, 3, 5])
@pytest.mark.parametrize("family", ["half2"])
def test_many_keys_that_are_the_same(family, deviation):
    q, k, v = inputs("float16", heads=1, queries=64, keys=3, deviation=deviation)
    # One key stands 6 above two groups of 255, for every query.
    which = torch.tensor([0] + [1, 2] * 255, device=DEVICE)
    mask = (-q.double() @ k.double().mT / 8 + torch.tensor([6, 0, 0], device=DEVICE)).half()
    check(family, q, k[:, :, which], v[:, :, which], attn_mask=mask[..., which])


def with_doubtful_rows(rows, size=2.25, value_dim=64, units=(1, 1)):
    """For these queries one key in 128 stands 4.5 above the rest. The other queries' scores are mild.

    The keys have a large part that these queries cancel. Its `size` must make the small weights' errors too large
    together, and too small to repair one by one.
    """
    q, k, v = inputs("float16", *units, queries=531, keys=531, value_dim=value_dim, deviation=0.01)
    signs = normal((62,), "float16").sign()
    q[..., rows, :2], q[..., rows, 2:] = 4, 4 * signs
    k[..., 2:] += size * signs * torch.tensor([[1, -1] * 31, [-1, 1] * 31], device=DEVICE).repeat(266, 1)[:531]
    k[..., ::128, :2] = 4.5
    return q, k, v


def check_only_these_rows_are_exact(rows, found, exact):
    """They lie in the last two tiles."""
    beyond_rounding = ((found - exact).norm(dim=-1) - (exact.to(found.dtype) - exact).norm(dim=-1)) / exact.norm(dim=-1)
    assert beyond_rounding[..., rows].max() < 2e-5
    for tile in beyond_rounding[..., 448:].split(64, -1):
        assert tile.mean(-1).min() > 1e-4, "it fled to fp32, which is right but slow"
    assert error_of(found, exact) <= 3e-3


@pytest.mark.parametrize(
    ("dtype", "size", "value_dim"),
    [("float16", 2.25, 64), ("float16", 2.25, 100), ("float16", 2.25, 200), ("float32", 5.5, 40)],
)
@pytest.mark.parametrize("mask", ["none", "causal", "boolean", "additive"])
@pytest.mark.parametrize("family", ["half2"])
def test_a_few_doubtful_rows_are_computed_again_without_their_tile(family, mask, dtype, size, value_dim):
    rows = [450, 511, 512, 530]
    q, k, v = (x.to(getattr(torch, dtype)) for x in with_doubtful_rows(rows, size, value_dim))
    options = {
        "causal": {"is_causal": True},
        "boolean": {"attn_mask": (torch.arange(531, device=DEVICE) % 7 != 3)[None]},
        "additive": {"attn_mask": normal((531, 531), dtype, 0.1)},
    }.get(mask, {})
    check_only_these_rows_are_exact(rows, attend(family, q, k, v, **options), reference(q, k, v, **options))


@pytest.mark.parametrize("family", ["half2"])
def test_doubtful_rows_of_each_head_meet_their_own_values(family):
    rows, (q, k, v) = [450, 530], with_doubtful_rows([450, 530], units=(2, 4, 2))
    check_only_these_rows_are_exact(rows, attend(family, q, k, v, enable_gqa=True), reference(q, k, v, enable_gqa=True))


@pytest.mark.parametrize("family", ["half2", "split", "half2_cross"])
def test_a_row_whose_scores_are_all_minus_infinity_gives_zeros(family):
    q, k, v = inputs("float16", keys=77)
    q[..., 5, 0], k[..., 0] = -math.inf, k[..., 0].abs() + 0.5
    check(family, q, k, v)


@pytest.mark.parametrize("mean", [0, 1])
@pytest.mark.parametrize("family", ["half2", "split", "few_ranges"])
def test_equal_scores_over_8192_keys_give_the_mean_of_v(family, mean):
    q, k, v = inputs("float16", heads=1, queries=32 if family in TILED else 4, keys=8192, dim=8, value_dim=64)
    v += mean
    for queries, keys in [(q * 0, k), (q, k[:, :, :1].expand_as(k))]:
        assert error_of(
            attend(family, queries, keys, v), v.double().mean(2, keepdim=True).expand(1, 1, q.shape[2], 64)
        ) <= bound(family, "float16")


@pytest.mark.parametrize("family", ["half2", "split", "few", "short", "half2_short", "half2_cross"])
def test_scores_above_65504_before_scaling(family):
    q, k, v = inputs("float16", deviation=100, **sizes_for(family))
    assert (q.float() @ k.float().mT).max() > 65504
    check(family, q, k, v, scale=2e-5)
    check(family, q, k, v)


@pytest.mark.parametrize("family", ["half2"])
def test_values_far_outside_the_range_of_fp16(family):
    q, k, v = inputs("bfloat16")
    check(family, q * 1e10, k * 1e-10, v * 1e20)
    check(family, q * 1e-25, k * 1e25, v * 1e-30)
    # Every query sees only the faint half of the values.
    v[:, :, ::2] *= 1e9
    check(family, q, k, v, attn_mask=(torch.arange(k.shape[2], device=DEVICE) % 2 == 1)[None])
    q, k, v = inputs("float16")
    check(family, q, k, torch.full_like(v, 65504))
    check(family, q * 1e-3, k * 1e3, v * 1e-3)


@pytest.mark.parametrize("value", ["inf", "nan"])
@pytest.mark.parametrize("family", ["half2", "split", "few", "few_ranges", "short", "half2_short", "half2_cross"])
def test_what_is_not_finite_spreads_as_in_float64(family, value):
    for spoiled in range(3):
        tensors = inputs("float16", **sizes_for(family))
        tensors[spoiled][0, 1, 2, 5] = float(value)
        check(family, *tensors)


@pytest.mark.parametrize("family", ["half2", "split", "few", "short", "half2_short", "half2_cross"])
def test_a_scale_of_zero_does_not_hide_an_infinite_key(family):
    q, k, v = inputs("float16", **sizes_for(family))
    k[0, 1, 2, 5] = math.inf
    out = attend(family, q, k, v, scale=0.0)
    assert out[0, 1].isnan().all()
    assert out[0, 0].isfinite().all()


@pytest.mark.only_on("gpu")
@pytest.mark.parametrize("family", ["half2", "split"])
def test_memory_is_linear_and_heads_go_in_pieces(family):
    q, k, v = inputs("float16", heads=24, queries=16384, keys=16384, dim=128)
    q[0, 20, 9000] *= 1000  # so that half2 gives one tile up
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    out = attend(family, q, k, v)
    assert torch.cuda.max_memory_allocated() - before <= out.nbytes + (130 << 20)
    assert error_of(out[:, :, 8970:9030], reference(q[:, :, 8970:9030], k, v)) <= bound(family, "float16")
    assert torch.equal(out, attend(family, q, k, v))


@pytest.mark.only_on("gpu")
@pytest.mark.parametrize("family", ["half2", "few", "short", "half2_short", "half2_cross"])
def test_a_batch_of_70000(family):
    check(family, *inputs("float16", batch=70_000, heads=1, queries=5, keys=9, dim=16))


@pytest.mark.every_release
def test_what_we_do_not_handle_is_pytorchs():
    q, k, v = inputs("float32", heads=4, queries=8, keys=8, dim=8)

    # PyTorch's math back end still reaches our softmax.
    check_close = functools.partial(check_as_stock, tolerance=1e-5)

    def seeded(*args, **options):
        torch.manual_seed(1)
        return F.scaled_dot_product_attention(*args, **options)

    with left_to_pytorch("attention"):
        check_close(lambda: seeded(q, k, v, dropout_p=0.5))
        check_close(lambda: seeded(q, k, v, q[0, 0] > 0, is_causal=True))
        check_close(lambda: seeded(q, k[:, :3], v[:, :3], enable_gqa=True))
        for args in [
            (q.double(), k.double(), v.double()),
            (q[None], k[None], v[None]),
            (q[:, :, :0], k, v),
            (q, k[:, :2], v[:, :2]),
            (q, k[..., :4], v),
            (q, k.half(), v),
            (q, k, v, q[0, 0, :3]),
            (q, k, v, q[0, 0].int()),
            inputs("float32", queries=2, keys=40, dim=1032),
        ]:
            check_close(seeded, *args)


@pytest.mark.parametrize("dim", [64, 128])
@pytest.mark.parametrize("family", ["half2"])
def test_large_channels_that_cancel_are_noticed(family, dim):
    """Their scores are small, but pass through large partial sums."""
    for pair in [(0, 1), (0, dim // 2)]:
        for size in (4, 8, 12, 16, 48):
            q, k, v = inputs("float16", heads=1, queries=64, keys=256, dim=dim, deviation=0.7)
            large = normal((256,), "float16").sign() * size + normal((256,), "float16")
            q[..., pair[0]], q[..., pair[1]], k[..., pair[0]], k[..., pair[1]] = size, size, large, -large
            error = error_of(attend(family, q, k, v), reference(q, k, v))
            print(pair, size, f"{error:.1e}")
            assert error <= bound(family, "float16")


@pytest.mark.parametrize("family", [*TILED, "few", "short"])
def test_a_hidden_score_stays_hidden_even_if_it_is_infinite(family):
    """PyTorch's composite adds -Inf to it, and gives NaN. docs/precision.md lists the difference."""
    q, k, v = (torch.tensor(x, device=DEVICE).half().view(1, 1, 2, 1) for x in ([math.inf, 1], [-1, 1], [2, 2]))
    assert attend(family, q, k, v, is_causal=True).flatten().tolist() == [0, 2]
