"""Transformers' architectures at toy size, with random weights, so that nothing is downloaded."""

import contextlib

import numpy as np
import torch
import transformers

WINDOW = 8
VOCABULARY = 256

_SIZES = {
    1: "n_group topk_group first_k_dense_replace n_groups mamba_n_groups",
    2: "num_hidden_layers num_layers num_decoder_layers encoder_layers decoder_layers n_layers "
    "num_experts_per_tok num_key_value_heads moe_topk moe_k top_k_experts linear_num_key_heads",
    4: "num_attention_heads num_heads encoder_attention_heads decoder_attention_heads num_experts "
    "num_local_experts n_routed_experts moe_num_experts linear_num_value_heads zero_expert_num",
    WINDOW: "sliding_window attention_chunk_size window_size attention_window_size chunk_size "
    "mamba_chunk_size state_size mamba_d_state ssm_state_size rotary_dim index_topk",
    32: "head_dim d_kv linear_key_head_dim linear_value_head_dim kv_lora_rank q_lora_rank "
    "hidden_size_per_layer_input",
    128: "hidden_size d_model embedding_size lru_width word_embed_proj_dim",
    VOCABULARY: "intermediate_size moe_intermediate_size d_ff ffn_dim encoder_ffn_dim "
    "decoder_ffn_dim vocab_size vocab_size_per_layer_input shared_expert_intermediate_size "
    "shared_intermediate_size ffn_hidden_size expert_ffn_hidden_size intermediate_size_mlp dff",
}
_LATENT = {"qk_rope_head_dim": 32, "qk_nope_head_dim": 32, "qk_head_dim": 64, "v_head_dim": 32}
_UNSET = ("head_dim", "num_key_value_heads", "num_experts_per_tok", "n_routed_experts")
_HYBRID = ["linear_attention", "full_attention"]
_MAMBA = {"mamba_n_heads": 8, "mamba_d_head": 32}
_SHARED = {"num_hidden_layers": 3, "layers_block_type": ["linear_attention", "hybrid", "hybrid"]}
_SHARED |= {"attention_hidden_size": 256, "attention_head_dim": 64, "num_key_value_heads": 4}
_INDEXER = {"indexer_n_heads": 32, "indexer_kv_heads": 1, "indexer_head_dim": 32}
_INDEXER |= {"indexer_budget": 8, "indexer_compress_ratio": 2}
_NEEDS = {
    "bamba": {"attn_layer_indices": [1], **_MAMBA},
    "dots1": {"n_shared_experts": 1},
    "gemma3n_text": {"num_kv_shared_layers": 0},
    "granitemoehybrid": {"layer_types": _HYBRID, **_MAMBA},
    "hrm_text": {"num_layers_per_stack": 1, "num_hidden_layers": 8},
    "inkling2_loop_text": {"unpadded_vocab_size": VOCABULARY},
    "inkling2_text": {"unpadded_vocab_size": VOCABULARY},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "mamba2": {"num_heads": 8},
    "nemotron_h": {"layers_block_type": [*_HYBRID, "moe"], "mamba_num_heads": 8},
    "qwen4_exp_text": _INDEXER,  # with few heads, its top-k would choose among equal scores
    "recurrent_gemma": {"block_types": ["recurrent", "attention"]},
    "reformer": {"axial_pos_embds_dim": (64, 64)},
    "rwkv": {"attention_hidden_size": 128},
    "xmod": {"default_language": "en_XX"},
    "zamba": _SHARED,
    "zamba2": {**_SHARED, "hybrid_layer_ids": [1, 2], "mamba_headdim": 32},
}
"""What a default config leaves open, or derives from the sizes that are changed."""


def _shrink(config):
    def assign(name, value):
        with contextlib.suppress(Exception):  # some are derived, and cannot be set
            old = getattr(config, name)
            if type(old) is type(value) or (old is None and name in _UNSET):
                setattr(config, name, value)

    layers = getattr(config, "num_hidden_layers", None)
    for name, value in list(vars(config).items()):
        if isinstance(value, transformers.PreTrainedConfig):
            _shrink(value)
        elif isinstance(value, list | tuple) and len(value) == layers:
            other = next((each for each in value if each != value[0]), value[0])
            setattr(config, name, [value[0], other])
        elif name.endswith("_token_id") and isinstance(value, int) and value >= VOCABULARY:
            setattr(config, name, 1)
    for size, names in _SIZES.items():
        for name in names.split():
            assign(name, size)
    if vars(config).get("kv_lora_rank"):
        for name, size in (_LATENT | {"num_key_value_heads": 4}).items():
            assign(name, size)
    if not config.is_encoder_decoder:
        assign("is_decoder", True)


def toy(kind, task=transformers.AutoModelForCausalLM, **changes):
    """Its matrices are large enough for attention, and so for positions, to matter."""
    config = transformers.AutoConfig.for_model(kind)
    _shrink(config)
    config.update(_NEEDS.get(kind, {}) | changes)
    with torch.device("meta"):
        if task.from_config(config).num_parameters() > 100e6:
            raise ValueError("it does not shrink")
    torch.manual_seed(0)
    model = task.from_config(config, dtype=torch.float32).eval()
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if weight.ndim > 1 and "A_log" not in name:
                weight.normal_(0, 0.3 if "conv" in name else 0.08)
            else:  # a norm's weight of ones would be folded away
                weight.add_(0.1 * torch.randn_like(weight))
    model.generation_config = transformers.GenerationConfig(pad_token_id=0)
    return model


def prompts(*lengths, side="left"):
    """Keywords for `generate`, with a padded row of each length."""
    places = np.arange(max(lengths))
    mask = (places[::-1] if side == "left" else places) < np.array(lengths)[:, None]
    tokens = np.random.default_rng(sum(lengths)).integers(3, VOCABULARY, mask.shape)
    return {"input_ids": torch.tensor(tokens * mask), "attention_mask": torch.tensor(mask).long()}


def tokenizer():
    """A token for each byte but the first three, whose ids are those of the special tokens."""
    import tokenizers

    special = ["<pad>", "<turn>", "<end>"]
    plain = tokenizers.pre_tokenizers.ByteLevel
    symbols = sorted(plain.alphabet(), key=lambda symbol: symbol not in "ĀāĂ")[3:]
    model = tokenizers.models.BPE({text: i for i, text in enumerate(special + sorted(symbols))}, [])
    backend = tokenizers.Tokenizer(model)
    backend.pre_tokenizer = plain(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    backend.add_special_tokens(special)
    template = (
        "{% for m in messages %}<turn>{{ m.role[0] }}{% generation %}{{ m.content }}"
        "{% endgeneration %}{{ eos_token }}{% endfor %}<turn>a"
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="<pad>", eos_token="<end>", chat_template=template
    )
