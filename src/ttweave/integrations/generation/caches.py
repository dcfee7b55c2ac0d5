"""Makes transformers' static cache fit for a program that is compiled once for all positions.

Its layers count their tokens for themselves, and a sliding window counts in Python. Here all take
their length from one tensor, and a window is a full layer of which the model's mask hides the rest.
"""

from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from transformers import cache_utils as theirs

from ttweave.errors import CompileError

_WITHOUT_WINDOW = {
    theirs.StaticSlidingWindowLayer: theirs.StaticLayer,
    theirs.LinearAttentionAndStaticSlidingWindowAttentionLayer: (
        theirs.LinearAttentionAndStaticFullAttentionLayer
    ),
}
_COUNTERS = ("cumulative_length", "cumulative_length_linear")
_BY_POSITION = ("keys", "values", "compressed_states")


class _Slot(NamedTuple):
    """Where a layer keeps a tensor."""

    holder: MutableMapping[Any, Any]
    key: Any
    tensor: Any
    is_recurrent: bool


class _Cache(theirs.StaticCache):  # type: ignore[misc]
    def __init__(self, layers: list[Any]) -> None:
        theirs.Cache.__init__(self, layers=layers)

    def get_seq_length(self, layer_idx: int = 0) -> Any:
        """A copy, as models keep it for the length before an update."""
        length = super().get_seq_length(layer_idx)
        return length.clone() if torch.is_tensor(length) else length


def _layer(kind: str, slots: int, options: dict[str, Any]) -> Any:
    static = theirs.STATIC_LAYER_TYPE_MAPPING.get(kind)
    if static is None or issubclass(static, theirs.StaticSlidingWindowCompressedLayer):
        raise CompileError(f"its cache has layers of type {kind}, which cannot be expressed")
    layer = _WITHOUT_WINDOW.get(static, static)(max_cache_len=slots, **options)
    if static in _WITHOUT_WINDOW:
        layer.is_sliding = True
    return layer


class FixedCache:
    """`cache` is what the model takes. Call the model with it once, and then call `settle`."""

    def __init__(self, model: Any, slots: int) -> None:
        config = model.config.get_text_config(decoder=True)
        if not model._supports_default_dynamic_cache():
            raise CompileError("it has a cache class of its own, which cannot be expressed")
        kinds, options = theirs.get_layer_types_and_kwargs(config)
        self.layers = [_layer(kind, slots, each) for kind, each in zip(kinds, options, strict=True)]
        self.has_keys = any(isinstance(layer, theirs.StaticLayer) for layer in self.layers)
        self.windows = [
            (layer, each["sliding_window"])
            for layer, each in zip(self.layers, options, strict=True)
            if "sliding_window" in each
        ]
        self.cache: Any = _Cache(self.layers)
        self._crosses = model.config.is_encoder_decoder
        if self._crosses:  # the model's first call fills the second cache from the encoder's output
            self.cache = theirs.EncoderDecoderCache(self.cache, theirs.DynamicCache())
        self._slots: dict[str, _Slot] = {}

    @property
    def source_tensors(self) -> dict[str, Any]:
        layers = self.cache.cross_attention_cache.layers if self._crosses else []
        return {
            f"source.{index}.{field}": getattr(layer, field)
            for index, layer in enumerate(layers)
            for field in ("keys", "values")
            if layer.is_initialized
        }

    def settle(self) -> dict[str, Any]:
        """The tensors that the layers have made, by name."""
        for index, layer in enumerate(self.layers):
            for field, value in vars(layer).items():
                holder, keys = (value, value) if isinstance(value, dict) else (vars(layer), [field])
                for key in keys:
                    if torch.is_tensor(holder[key]) and field not in _COUNTERS:
                        name = f"cache.{index}.{field}" + ("" if key is field else f".{key}")
                        is_recurrent = field not in _BY_POSITION
                        self._slots[name] = _Slot(holder, key, holder[key], is_recurrent)
        if not self._slots:
            raise CompileError("it keeps nothing in the cache that transformers gives it")
        return {name: slot.tensor for name, slot in self._slots.items()} | self.source_tensors

    @property
    def rewinds(self) -> bool:
        return not any(slot.is_recurrent for slot in self._slots.values())

    @contextmanager
    def at(self, position: Any, starts: Any) -> Iterator[None]:
        """For one call of the model. A row's recurrent state is zero until the row starts."""
        for layer in self.layers:
            for counter in _COUNTERS:
                if hasattr(layer, counter):
                    setattr(layer, counter, position.clone())
        for slot in self._slots.values():
            if slot.is_recurrent:
                is_empty = (position <= starts).reshape(-1, *[1] * (slot.tensor.ndim - 1))
                slot.tensor.masked_fill_(is_empty, 0)
        yield
        for holder, key, tensor, _ in self._slots.values():
            if holder[key] is not tensor:
                holder[key] = tensor.copy_(holder[key])
