"""The `.ttnn` flatbuffer, system descriptors, and the weights file beside a binary."""
