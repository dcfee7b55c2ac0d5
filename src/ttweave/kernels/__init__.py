"""Writes kernels of our own: a region of canonical TTIR in, and the source of a reader, a compute
kernel and a writer out. The C++ is in `sources`. TT-NN builds it when the model first runs."""
