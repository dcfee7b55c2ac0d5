"""One converter for a custom op, the snake activation, in three frontends."""

from ttweave.extend import Value, converts, tt


@converts("onnx", "example::Snake")
@converts("stablehlo", "@snake")
@converts("ttir", "example.snake")
def snake(x: Value, alpha: float = 1.0) -> Value:
    wave = tt.sin(x * alpha)
    return x + wave * wave / alpha
