"""TT-NN programs: what lowering produces, a binary holds and the executors run."""
