"""Generates text with the models of transformers.

`compiling` turns a model into one binary, and is the only part that leads to Torch. `decoder`
drives that binary, `generator` gives it transformers' interface, and `terminal` is the command.
"""
