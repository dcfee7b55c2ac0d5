"""The arrays among the arguments of `generate`."""

from typing import Any, NamedTuple

import numpy as np

from ttweave.canonical_ir.types import Array
from ttweave.errors import CompileError
from ttweave.integrations.generation.capacity import Capacity
from ttweave.integrations.generation.settings import Settings


class Inputs(NamedTuple):
    """`mask` belongs to the `source` if there is one, and to the `prompts` otherwise."""

    prompts: Array
    source: Array | None
    mask: Array | None
    are_tensors: bool

    @property
    def starts(self) -> Array:
        """Where each prompt's padding ends."""
        if self.source is not None or self.mask is None:
            return np.zeros(len(self.prompts), np.int64)
        if not self.mask[:, -1].all() or (self.mask[:, :-1] > self.mask[:, 1:]).any():
            raise CompileError(
                "a prompt may be padded only on its left; set the tokenizer's padding_side to "
                "'left', and pass its attention_mask"
            )
        return np.asarray(self.mask.argmax(1), np.int64)

    def completed(self, s: Settings) -> Inputs:
        """With what transformers infers from the settings, and with a row for each sequence."""
        prompts, source, mask, _ = self
        if source is not None:
            first = s.bos_token_id if s.decoder_start_token_id is None else s.decoder_start_token_id
            if first is None and not prompts.size:
                raise CompileError("give decoder_start_token_id, as the model's config has none")
            if first is not None and not (prompts[:, :1] == first).any():
                prompts = np.column_stack([np.broadcast_to(first, len(prompts)), prompts])
            if source.dtype.kind == "f":
                mask = None
            elif mask is None:
                mask = np.ones(source.shape, bool)
        elif not prompts.size:
            if s.bos_token_id is None:
                raise CompileError("the prompt is empty, and the model has no token to begin with")
            prompts, mask = np.full((len(prompts), 1), s.bos_token_id), None
        elif mask is None and s.pad_token_id not in s.eos_token_id:
            mask = prompts != s.pad_token_id
        count = s.num_return_sequences
        if count > 1 and not s.samples:
            raise CompileError("num_return_sequences needs do_sample=True")
        source, mask = (x if x is None else x.repeat(count, 0) for x in (source, mask))
        return Inputs(prompts.repeat(count, 0), source, mask, self.are_tensors)


def named_inputs(capacity: Capacity, first: Any, arguments: dict[str, Any]) -> Inputs:
    """Takes the arrays out of `arguments`."""
    name = capacity.source or "input_ids"
    if (named := arguments.pop(name, None)) is not None and first is not None:
        raise CompileError(f"{name} is given twice")
    main, mask = named if first is None else first, arguments.pop("attention_mask", None)
    are_tensors = hasattr(main, "detach")
    if name != "input_ids":
        source = _array(main.float() if are_tensors else main, name, 3, "f").astype(np.float32)
    else:
        source = _tokens([[]] if main is None else main, name)
        if (
            mask is not None
            and (mask := _array(mask, "attention_mask", 2, "biuf") != 0).shape != source.shape
        ):
            raise CompileError(f"attention_mask must have the shape of {name}, {source.shape}")
    if not capacity.source:
        return Inputs(source, None, mask, are_tensors)
    given = arguments.pop("decoder_input_ids", None)
    prompts = _tokens([[]] * len(source) if given is None else given, "decoder_input_ids")
    if not source.size or len(prompts) != len(source):
        raise CompileError(f"{name} must not be empty, and must have a row for each prompt")
    return Inputs(prompts, source, mask, are_tensors)


def _tokens(given: Any, name: str) -> Array:
    return _array(given, name, 2, "iu").astype(np.int64)


def _array(given: Any, name: str, rank: int, kinds: str) -> Array:
    try:
        array = np.asarray(given.detach().cpu() if hasattr(given, "detach") else given)
    except (TypeError, ValueError) as error:
        raise CompileError(f"{name} is not an array: {error}") from None
    if array.ndim != rank or not len(array) or (array.size and array.dtype.kind not in kinds):
        numbers = "floats" if kinds == "f" else "integers"
        raise CompileError(
            f"{name} must have {rank} axes of {numbers}, with the batch first; got {array.dtype} "
            f"{list(array.shape)}"
        )
    return array
