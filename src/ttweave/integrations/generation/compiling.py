"""Compiles a model of transformers into one binary that generates text."""

import copy
import json
import math
from typing import Any

import torch
from transformers import GenerationMixin

from ttweave.compiler import compile
from ttweave.errors import CompileError
from ttweave.integrations.generation.bundle import Bundle
from ttweave.integrations.generation.probe import require_masked_windows, require_same_logits
from ttweave.integrations.generation.request import Request
from ttweave.integrations.generation.steps import Steps

_USUAL_CONTEXT = 1024
_LIMITS = ("max_target_positions", "max_position_embeddings", "n_positions", "max_seq_len")


def compile_model(model: Any, request: Request) -> Bundle:
    """The model itself is left as it was."""
    if not isinstance(model, GenerationMixin):
        raise CompileError(f"a {type(model).__name__} is no model of transformers that generates")
    request.progress("tracing")
    try:
        reference = _twin(model, narrow=request.narrows)
        own = _twin(reference, narrow=False)
        own.set_attn_implementation("eager")  # sdpa adds work for a query that sees no key
        own.set_experts_implementation("batched_mm")  # the others' shapes depend on the routing
        context = _context(own.config.get_text_config(decoder=True), request.context)
        source = _source(own, request.batch_size, context)
        steps = Steps(own, request.batch_size, context, request.chunk, source)
        programs = steps.record()
        require_same_logits(steps, programs, reference)
        require_masked_windows(steps, programs)
    except CompileError as error:
        raise _refusal(model, str(error)) from error
    except Exception as error:  # the model's own code runs here, and may raise anything
        cause = f"{type(error).__name__}: {str(error).strip().partition('\n')[0][:300]}"
        raise _refusal(model, f"it fails with a cache of fixed size ({cause})") from error
    try:
        executable = compile(
            programs, frontend="torch", progress=request.progress, **request.options
        )
    except CompileError as error:
        raise _refusal(model, str(error)) from error
    config = json.loads(model.generation_config.to_json_string(use_diff=False))
    return Bundle(executable, steps.capacity, config)


def _refusal(model: Any, reason: str) -> CompileError:
    return CompileError(f"cannot generate with {type(model).__name__}: {reason}")


def _twin(model: Any, *, narrow: bool) -> Any:
    """A model of our own over the same weights. `narrow` rounds them to bfloat16, so that the cache
    is in that type too. Tables that a checkpoint does not hold, such as frequencies, stay wide."""
    stored = model.state_dict(keep_vars=True).values()
    shared = {id(tensor): tensor for tensor in model.parameters()}
    for tensor in stored if narrow else ():
        if torch.is_tensor(tensor) and tensor.is_floating_point():
            narrowed = tensor.detach().to(torch.bfloat16)
            is_parameter = isinstance(tensor, torch.nn.Parameter)
            shared[id(tensor)] = torch.nn.Parameter(narrowed) if is_parameter else narrowed
    twin = copy.deepcopy(model, shared).eval()
    if twin.config._attn_implementation not in ("eager", "sdpa"):  # the others need a GPU
        twin.set_attn_implementation("eager")
    return twin


def _context(config: Any, wanted: int | None) -> int:
    limits = (getattr(config, name, None) for name in _LIMITS)
    limit = next((each for each in limits if isinstance(each, int) and each > 0), None)
    rotary = getattr(config, "rope_parameters", None) or {}
    if rotary.get("rope_type") == "longrope":  # beyond this, every cached key would change
        limit = rotary["original_max_position_embeddings"]
    if wanted and limit and wanted > limit:
        raise CompileError(f"its context may be at most {limit} tokens, not {wanted}")
    return wanted or min(_USUAL_CONTEXT, limit or _USUAL_CONTEXT)


def _source(model: Any, batch: int, context: int) -> Any:
    """An input for the encoder, if there is one."""
    config = model.config
    if not config.is_encoder_decoder:
        return None
    if model.main_input_name == "input_ids":
        return torch.zeros(batch, context, dtype=torch.int64)
    if not hasattr(config, "num_mel_bins"):
        raise CompileError(f"its encoder takes {model.main_input_name}, and not text or log-mels")
    convolutions = (m for m in model.get_encoder().modules() if isinstance(m, torch.nn.Conv1d))
    frames = config.max_source_positions * math.prod(each.stride[0] for each in convolutions)
    return torch.zeros(batch, config.num_mel_bins, frames)
