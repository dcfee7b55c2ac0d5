"""The same converter for Torch, which must also know the op in order to read a `.pt2` with it."""

import torch

from ttweave.extend import converts
from ttweave_layers.snake import snake


@torch.library.custom_op("example::snake", mutates_args=())
def torch_snake(x: torch.Tensor, alpha: float) -> torch.Tensor:
    return x + torch.sin(alpha * x) ** 2 / alpha


torch_snake.register_fake(lambda x, alpha: torch.empty_like(x))
converts("torch", "example::snake")(snake)
