"""From canonical TTIR to a TT-NN module. `ttweave.passes` has the order of the steps."""
