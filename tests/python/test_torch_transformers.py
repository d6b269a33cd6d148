"""transformers' models under attn_implementation="jagged", against its own implementations."""

import copy
from itertools import product
from unittest.mock import Mock

import pytest
import torch
import torch.nn.functional as F
import transformers as hf
from torch_support import assert_all_nan, check_offsets_late, offsets, tracked
from transformers import masking_utils

import jagged
import jagged.torch
from jagged.torch import _transformers, _transformers_mask, _transformers_packing

jagged.torch.register_with_transformers()

SIZES = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "initializer_range": 0.2}
DECODER = SIZES | {"num_key_value_heads": 2, "head_dim": 8, "pad_token_id": 0, "eos_token_id": None}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
T5 = {"vocab_size": 50, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4}

# The class, the configuration, and the implementation to match. "sdpa" lacks softcap and sinks.
MODELS = {
    "llama": lambda: (hf.AutoModelForCausalLM, hf.LlamaConfig(**DECODER), "sdpa"),
    "bert": lambda: (hf.AutoModelForMaskedLM, hf.BertConfig(**SIZES, **NO_DROPOUT), "sdpa"),
    "albert": lambda: (hf.AutoModelForMaskedLM, hf.AlbertConfig(**SIZES, embedding_size=8), "sdpa"),
    "mistral": lambda: (
        hf.AutoModelForCausalLM,
        hf.MistralConfig(**DECODER, sliding_window=3),
        "sdpa",
    ),
    "gemma2": lambda: (
        hf.AutoModelForCausalLM,
        hf.Gemma2Config(
            **DECODER, sliding_window=3, attn_logit_softcapping=1.0, query_pre_attn_scalar=4
        ),
        "eager",
    ),
    "gpt_oss": lambda: (
        hf.AutoModelForCausalLM,
        hf.GptOssConfig(**DECODER, sliding_window=3, num_local_experts=2, num_experts_per_tok=2),
        "eager",
    ),
    "t5": lambda: (
        hf.AutoModelForSeq2SeqLM,
        hf.T5Config(**T5, dropout_rate=0.0, decoder_start_token_id=0),
        "sdpa",
    ),
}
IDS = torch.randint(3, 50, (3, 9), generator=torch.Generator().manual_seed(0))
RIGHT = (torch.arange(9) < torch.tensor([[9], [4], [1]])).long()
GAPS = torch.tensor([[1, 1, 0, 1, 1, 0, 0, 1, 1], [1, 0, 1, 0, 1, 1, 1, 0, 0], [1] * 9])
MASKS = {"none": None, "right": RIGHT, "left": RIGHT.flip(1), "gaps": GAPS}
LENGTHS = [4, 1, 13, 9]
POSITIONS = torch.cat([torch.arange(n) for n in LENGTHS])[None]


def models(name):
    """Ours and theirs, with the same weights."""
    kind, config, other = MODELS[name]()
    found = []
    for implementation in ("jagged", other):
        torch.manual_seed(0)
        found.append(kind.from_config(copy.deepcopy(config), attn_implementation=implementation))
    return found


def assert_same_training_step(ours, theirs, our_loss, their_loss):
    torch.testing.assert_close(our_loss, their_loss)
    gradients = (
        torch.autograd.grad(loss, list(model.parameters()), allow_unused=True)
        for model, loss in ((ours, our_loss), (theirs, their_loss))
    )
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("name", ["llama", "bert"])
def test_training_matches_sdpa(name):
    histories = []
    for model in models(name):
        optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.1), []
        for _ in range(5):
            loss = model(IDS, attention_mask=RIGHT, labels=IDS.where(RIGHT == 1, -100)).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        histories.append(losses)
    assert histories[0] == pytest.approx(histories[1], rel=1e-5)
    assert histories[0][-1] < 0.8 * histories[0][0]


@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
@pytest.mark.parametrize("name", MODELS)
def test_a_padded_batch(name, mask):
    ours, theirs = models(name)
    labels = IDS.clone()
    if name == "gemma2" and mask is not None:
        # "eager" spreads a query that sees no key over all of them, where "sdpa" gives 0.
        labels[:, 1:][mask[:, :-1] == 0] = -100
    losses = (model(IDS, attention_mask=mask, labels=labels).loss for model in (ours, theirs))
    assert_same_training_step(ours, theirs, *losses)


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("llama", {"use_cache": False}),
        ("llama", {"use_cache": True}),
        ("mistral", {"use_cache": False}),
        ("mistral", {"use_cache": True}),
        ("bert", {}),
        ("albert", {}),
    ],
)
@pytest.mark.parametrize("with_offsets", [False, True])
def test_a_packed_batch_gives_what_its_documents_do_alone(name, keywords, with_offsets):
    ours, theirs = models(name)
    ids, cu = IDS.view(1, -1), offsets(*LENGTHS)
    if with_offsets:
        keywords = keywords | {"cu_seq_lens_q": cu, "cu_seq_lens_k": cu}
    found = ours(ids, position_ids=POSITIONS, **keywords).logits
    expected = torch.cat([theirs(x).logits for x in ids.split(LENGTHS, 1)], 1)
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)
    assert_same_training_step(ours, theirs, found.square().mean(), expected.square().mean())


@pytest.mark.parametrize("name", ["llama", "bert"])
@pytest.mark.parametrize("mask", [None, GAPS])
def test_offsets_alone_part_the_documents_of_several_rows(name, mask):
    ours, theirs = models(name)
    lengths = torch.tensor([4, 5, 9, 2, 7])
    document, cu = torch.arange(5).repeat_interleave(lengths).view(3, 9), offsets(*lengths)
    visible = document[:, None, :, None] == document[:, None, None, :]
    visible = visible.tril() if name == "llama" else visible
    visible = visible if mask is None else visible & mask.bool()[:, None, None]
    found = ours(IDS, attention_mask=mask, cu_seq_lens_q=cu, cu_seq_lens_k=cu).logits
    torch.testing.assert_close(found, theirs(IDS, attention_mask=visible).logits)


@pytest.mark.parametrize("name", ["llama", "bert", "albert"])
@pytest.mark.parametrize("lengths", [[4, 5], [1, 8], [1] * 9])
def test_a_mask_of_ones_does_not_join_documents(name, lengths):
    """ "flash_attention_2" drops such a mask, and then reads the positions."""
    ours, theirs = models(name)
    positions = torch.cat([torch.arange(n) for n in lengths])[None]
    found = ours(IDS[:1], attention_mask=torch.ones(1, 9), position_ids=positions).logits
    expected = torch.cat([theirs(x).logits for x in IDS[:1].split(lengths, 1)], 1)
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)


def test_positions_part_documents_in_an_encoder_that_always_has_a_mask():
    config = hf.T5GemmaConfig(encoder=DECODER, decoder=DECODER, vocab_size=50)
    encoder, ids = (
        hf.AutoModel.from_config(config, attn_implementation="jagged").encoder,
        IDS.view(1, -1),
    )
    expected = torch.cat([encoder(x).last_hidden_state for x in ids.split(LENGTHS, 1)], 1)
    torch.testing.assert_close(encoder(ids, position_ids=POSITIONS).last_hidden_state, expected)


@pytest.mark.parametrize("kind", ["modernbert", "distilbert", "gpt_bigcode"])
def test_offsets_part_documents_where_a_model_withholds_its_positions(kind, monkeypatch):
    """The manual says that no attention implementation is given these models' positions."""
    attend = Mock(wraps=_transformers.attention_forward)
    monkeypatch.setitem(hf.AttentionInterface._global_mapping, "jagged", attend)
    config = hf.AutoConfig.for_model(kind, **SIZES, pad_token_id=0)
    model = hf.AutoModel.from_config(config, attn_implementation="jagged").eval()
    ids, cu = IDS.view(1, -1), offsets(*LENGTHS)
    found = model(ids, position_ids=POSITIONS, cu_seq_lens_q=cu, cu_seq_lens_k=cu)
    assert "position_ids" not in attend.call_args.kwargs
    expected = torch.cat([model(x).last_hidden_state for x in ids.split(LENGTHS, 1)], 1)
    torch.testing.assert_close(found.last_hidden_state, expected, atol=1e-5, rtol=1e-4)


def test_offsets_keep_a_row_whole_whatever_its_positions():
    ours, theirs = models("bert")
    inputs = {"attention_mask": GAPS, "position_ids": torch.arange(9)[None] % 5}
    cu = offsets(9, 9, 9)
    found = ours(IDS, **inputs, cu_seq_lens_q=cu, cu_seq_lens_k=cu).logits
    torch.testing.assert_close(found, theirs(IDS, **inputs).logits)


def test_a_dense_mask_alone_says_what_a_query_sees():
    """Two continuations share a prefix, so the positions go back within one document."""
    ours, theirs = models("llama")
    mask = torch.ones(1, 1, 6, 6, dtype=torch.bool).tril()
    mask[..., 4:, 2:4] = False
    positions = torch.tensor([[0, 1, 2, 3, 2, 3]])
    found = ours(IDS[:1, :6], attention_mask=mask, position_ids=positions).logits
    torch.testing.assert_close(found[:, 4:], theirs(IDS[:1, [0, 1, 4, 5]]).logits[:, 2:])


@pytest.mark.parametrize("name", ["llama", "bert"])
def test_a_packed_row_may_be_padded_too(name):
    ours, theirs = models(name)
    mask, positions = torch.tensor([[0, 1, 1, 1, 1, 1, 1, 1, 0]]), [0, 0, 1, 2, 0, 1, 2, 3, 0]
    found = ours(IDS[:1], attention_mask=mask, position_ids=torch.tensor([positions])).logits
    expected = torch.cat([theirs(x).logits for x in IDS[:1, 1:8].split([3, 4], 1)], 1)
    torch.testing.assert_close(found[:, 1:8], expected)


@pytest.mark.parametrize("name", ["llama", "mistral"])
@pytest.mark.parametrize("mask", [None, torch.ones(1, 9)])
@pytest.mark.parametrize("kind", [hf.StaticCache, hf.DynamicCache])
def test_positions_part_documents_in_any_cache(name, mask, kind):
    ours, theirs = models(name)
    cache = kind(config=ours.config, **({"max_cache_len": 12} if kind is hf.StaticCache else {}))
    with torch.no_grad():
        ours(IDS[:1, :2], cache=cache)
        positions = torch.tensor([[2, 3, 0, 1, 0, 0, 1]])
        found = ours(IDS[:1, 2:], attention_mask=mask, position_ids=positions, cache=cache).logits
        expected = torch.cat([theirs(x).logits for x in IDS[:1].split([4, 2, 1, 2], 1)], 1)
    torch.testing.assert_close(found, expected[:, 2:])


@pytest.mark.parametrize(
    ("positions", "mask"),
    [
        ([0, 1, 2, 3, 1, 2], None),
        ([0, 1, 2, 5, 6, 7], None),
        ([0, 0, 0, 1, 2, 3], None),
        ([0, 0, 0, 1, 2, 3], torch.ones(2, 6)),
        ([0, 0, 0, 0, 0, 0], torch.ones(2, 6)),
        ([0, 1, 2, 5, 6, 7], GAPS[:2, :6]),
    ],
)
def test_with_or_without_a_cache_positions_mean_what_they_do_to_sdpa_without(positions, mask):
    ours, theirs = models("llama")
    inputs = {"attention_mask": mask, "position_ids": torch.tensor([positions])}
    expected = theirs(IDS[:2, :6], **inputs, use_cache=False).logits
    for use_cache in (False, True):
        torch.testing.assert_close(
            ours(IDS[:2, :6], **inputs, use_cache=use_cache).logits, expected
        )


@pytest.mark.parametrize("mask", [None, torch.ones(1, 27)])
def test_positions_part_nothing_in_cross_attention(mask):
    config = hf.BertConfig(is_decoder=True, attn_implementation="jagged")
    x = torch.randn(1, 2, 27, 4)
    mask = masking_utils.create_bidirectional_mask(config, x[:, 0], mask)
    found, _ = _transformers.attention_forward(None, x, x, x, mask, position_ids=POSITIONS)
    torch.testing.assert_close(found.transpose(1, 2), F.scaled_dot_product_attention(x, x, x))


def test_each_document_has_chunks_of_its_own():
    x = torch.randn(1, 2, 27, 4)
    ours, theirs = (
        masking_utils.create_chunked_causal_mask(
            hf.LlamaConfig(attention_chunk_size=3, attn_implementation=name),
            x[:, 0],
            None,
            None,
            position_ids=positions,
        )
        for name, positions in (("jagged", None), ("sdpa", POSITIONS))
    )
    expected, cu = F.scaled_dot_product_attention(x, x, x, theirs), offsets(*LENGTHS)
    for packing in ({"position_ids": POSITIONS}, {"cu_seq_lens_q": cu, "cu_seq_lens_k": cu}):
        found, _ = _transformers.attention_forward(None, x, x, x, ours, **packing)
        torch.testing.assert_close(found.transpose(1, 2), expected)


@pytest.mark.parametrize("name", ["llama", "bert"])
@pytest.mark.parametrize(
    ("cu", "mask", "message"),
    [
        (offsets(4, 5), None, "from 0 to 9, but a layer has 27 queries"),
        (offsets(9, 4, 1), MASKS["left"], "with their padding"),
        (offsets(8, 9, 9, first=1), None, "runs from 1"),
        (offsets(9, 4, 14), None, "spans rows 1 and 2"),
        (offsets(9, 9, -3, 12), None, "decreases"),
    ],
)
def test_offsets_that_do_not_fit_the_batch_are_an_error(name, cu, mask, message):
    with pytest.raises(jagged.InvalidArgument, match=message):
        models(name)[0](IDS, attention_mask=mask, cu_seq_lens_q=cu, cu_seq_lens_k=cu)


@torch.inference_mode()
def test_offsets_are_checked_once_in_each_call(monkeypatch):
    check = Mock(wraps=_transformers_packing._check_offsets)
    monkeypatch.setattr(_transformers_packing, "_check_offsets", check)
    model, cu = models("llama")[0], offsets(9, 9, 9)
    model(IDS, cu_seq_lens_q=cu, cu_seq_lens_k=cu)
    assert check.call_count == 1
    cu[1] = 8
    with pytest.raises(jagged.InvalidArgument, match="spans rows 0 and 1"):
        model(IDS, cu_seq_lens_q=cu, cu_seq_lens_k=cu)


@pytest.mark.parametrize("name", ["llama", "bert"])
@pytest.mark.parametrize("mask", [None, GAPS])
def test_offsets_that_do_not_fit_give_nan_in_a_cuda_graph(name, mask, monkeypatch):
    model = models(name)[0]

    def logits(cu):
        return model(IDS, attention_mask=mask, cu_seq_lens_q=cu, cu_seq_lens_k=cu).logits

    expected = logits(offsets(4, 5, 9, 9))
    check_offsets_late(monkeypatch, 27)
    monkeypatch.setattr(_transformers_packing, "_is_capturing", lambda _: True)
    assert torch.equal(logits(offsets(4, 5, 9, 9)), expected)
    for cu in (offsets(4, 5), offsets(9, 4, 14), offsets(9, 9, -3, 12), offsets(9, 9, 9, 9)):
        assert_all_nan(logits(cu))

    x, cu = tracked(3, 2, 9, 4), offsets(9, 4, 14)
    output, _ = _transformers.attention_forward(
        None, x, x, x, None, cu_seq_lens_q=cu, cu_seq_lens_k=cu
    )
    assert_all_nan(*torch.autograd.grad(output.sum(), x))


@torch.inference_mode()
def test_offsets_that_are_refilled_unseen_give_nan(monkeypatch):
    """With no mask and no version, nothing tells a new call from the next layer."""
    check_offsets_late(monkeypatch, 6)
    x, cu = torch.ones(2, 1, 3, 4), offsets(3, 3)
    packing = {"cu_seq_lens_q": cu, "cu_seq_lens_k": cu}
    assert _transformers.attention_forward(None, x, x, x, None, **packing)[0].isfinite().all()
    cu[1] = 2
    assert_all_nan(_transformers.attention_forward(None, x, x, x, None, **packing)[0])


@pytest.mark.parametrize(
    ("shape", "is_causal"), [((2, 1, 1), True), ((2, 1, 1), False), ((1, 1, 2), True)]
)
def test_the_device_and_the_host_refuse_the_same_offsets(shape, is_causal):
    lists = [
        torch.tensor([*x, last])
        for x in product(range(-1, 3), range(3), range(3))
        for last in (1, 2)
    ]
    for cu_q, cu_k in product(lists, lists[18:36]):
        if _transformers_packing._do_not_fit(cu_q, cu_k, shape, is_causal):
            with pytest.raises(jagged.InvalidArgument):
                _transformers_packing._check_offsets(cu_q, cu_k, shape, is_causal)
        else:
            _transformers_packing._check_offsets(cu_q, cu_k, shape, is_causal)


def test_the_check_of_offsets_does_not_break_a_compiled_layer():
    @torch.compile(backend="aot_eager", fullgraph=True)
    def attend(x, cu):
        packing = {"cu_seq_lens_q": cu, "cu_seq_lens_k": cu}
        return _transformers.attention_forward(None, x, x, x, None, **packing)

    with pytest.raises(jagged.InvalidArgument, match="spans rows 0 and 1"):
        attend(torch.ones(2, 1, 3, 4), offsets(2, 4))


@pytest.mark.parametrize("additive", [False, True])
def test_a_dense_mask_of_the_callers_own(additive):
    ours, theirs = models("llama")
    mask = (torch.rand(3, 1, 9, 9) < 0.5) | torch.eye(9, dtype=torch.bool)
    if additive:
        mask = torch.randn(3, 4, 9, 9).where(mask, torch.finfo(torch.float32).min)
    losses = (model(IDS, attention_mask=mask, labels=IDS).loss for model in (ours, theirs))
    assert_same_training_step(ours, theirs, *losses)


def test_cross_attention_keeps_the_queries_where_the_keys_are_padded():
    torch.manual_seed(0)
    config = hf.BertConfig(**SIZES, **NO_DROPOUT, is_decoder=True, add_cross_attention=True)
    model = hf.AutoModel.from_config(config)
    for length in (9, 5):
        inputs = {"encoder_hidden_states": torch.randn(3, length, 32)}
        inputs["encoder_attention_mask"] = GAPS[:, :length]
        found = []
        for implementation in ("jagged", "sdpa"):
            model.set_attn_implementation(implementation)
            found.append(model(IDS, **inputs).last_hidden_state)
        torch.testing.assert_close(*found)


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("llama", {}),
        ("llama", {"cache_implementation": "static"}),
        ("llama", {"num_beams": 2}),
        ("mistral", {}),
        ("mistral", {"cache_implementation": "static"}),
        ("gpt_oss", {}),
        ("t5", {}),
    ],
)
def test_generate(name, keywords):
    keywords = keywords | {"output_logits": True, "return_dict_in_generate": True}
    ours, theirs = (
        model.eval().generate(IDS, attention_mask=MASKS["left"], max_new_tokens=5, **keywords)
        for model in models(name)
    )
    assert torch.equal(ours.sequences, theirs.sequences)
    torch.testing.assert_close(ours.logits, theirs.logits, atol=1e-5, rtol=1e-4)


def test_checkpointing_and_autocast():
    ours, theirs = models("llama")
    ours.activation_checkpointing_enable()
    losses = [model(IDS, attention_mask=GAPS, labels=IDS).loss for model in (ours, theirs)]
    with torch.autocast("cpu", torch.bfloat16):
        assert ours(IDS, attention_mask=GAPS, labels=IDS).loss.item() == pytest.approx(
            losses[1].item(), rel=2**-7
        )
    assert_same_training_step(ours, theirs, *losses)


def test_a_compiled_model():
    ours, theirs = models("llama")
    compiled = torch.compile(ours, backend="eager")
    inputs = {"attention_mask": GAPS, "labels": IDS, "use_cache": False}
    assert_same_training_step(ours, theirs, *(x(IDS, **inputs).loss for x in (compiled, theirs)))


def dense(mask):
    keys = torch.arange(mask.shape[3])
    in_range = (mask.ranges[..., :1] <= keys) & (keys < mask.ranges[..., 1:])
    return (in_range.any(2) & mask.keys.is_real[:, None])[:, None]


@pytest.mark.parametrize(
    ("create", "keywords"),
    [
        (masking_utils.create_chunked_causal_mask, {}),
        (masking_utils.create_bidirectional_sliding_window_mask, {}),
        (masking_utils.create_causal_mask, {"block_sequence_ids": IDS % 3 - 1}),
        (masking_utils.create_causal_mask, {"or_mask_function": lambda b, h, q, k: k % 3 == b}),
        (masking_utils.create_bidirectional_mask, {"and_mask_function": lambda b, h, q, k: q != k}),
    ],
)
@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
def test_any_pattern_that_a_model_builds(create, keywords, mask, monkeypatch):
    monkeypatch.setattr(_transformers_mask, "_BLOCK", 100)
    ours, theirs = (
        create(
            hf.LlamaConfig(sliding_window=2, attention_chunk_size=4, attn_implementation=name),
            torch.empty(3, 9, 0),
            mask,
            cache=None,
            **keywords,
        )
        for name in ("jagged", "sdpa")
    )
    assert torch.equal(dense(ours), theirs)


def test_a_long_packed_row_needs_no_pairs():
    """Its dense mask would take 64 GiB."""
    tokens = torch.arange(1 << 18)
    config = hf.LlamaConfig(sliding_window=100, attn_implementation="jagged")
    mask = masking_utils.create_sliding_window_causal_mask(
        config, torch.empty(1, len(tokens), 0), None, None, position_ids=tokens[None] % 300
    )
    expected = torch.stack([tokens - (tokens % 300).clamp(max=99), tokens + 1], 1)
    assert torch.equal(mask.ranges[0, :, 0], expected)


def test_dropout_is_an_error_that_names_its_setting():
    model = hf.AutoModel.from_config(hf.BertConfig(**SIZES), attn_implementation="jagged")
    with pytest.raises(jagged.InvalidArgument, match=r"with attention_probs_dropout_prob=0\.0, or"):
        model(IDS)
    assert model.eval()(IDS).last_hidden_state.isfinite().all()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"head_mask": torch.ones(2, 4)}, "head_mask is not offered"),
        ({"output_attentions": True}, "output_attentions is not offered"),
        ({"attention_mask": torch.ones(3, 1, 9, 9).long()}, "must be bools or floats"),
        ({"attention_mask": torch.ones(3, 9, 9)}, r"must be \[batch, keys\]"),
        ({"cu_seq_lens_q": offsets(27)}, "give both"),
        ({"cu_seq_lens_q": offsets(4, 5, 9, 9), "cu_seq_lens_k": offsets(5, 4, 9, 9)}, "differ"),
    ],
)
def test_what_it_cannot_honour_is_an_error(keywords, message):
    with pytest.raises(jagged.InvalidArgument, match=message):
        models("llama")[0](IDS, **keywords)


def test_a_model_with_attention_of_its_own_is_an_error():
    config = hf.BloomConfig(vocab_size=50, hidden_size=32, n_layer=1, n_head=4)
    model = hf.AutoModel.from_config(config, attn_implementation="jagged")
    with pytest.raises(jagged.InvalidArgument, match="computes with its attention mask itself"):
        model(IDS)
