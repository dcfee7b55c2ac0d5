"""`ttweave --help` imports this module, so it only declares the frontend."""

from ttweave.extend import Frontend

FRONTEND = Frontend("layers", "a list of layers", "ttweave_layers.reader", suffixes=(".layers",))
