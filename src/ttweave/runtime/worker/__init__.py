"""The program that runs beside `ttnn`, in an environment that has nothing else.

This is the only code that must run on CPython 3.12 and NumPy 1, and it imports nothing from the
rest of ttweave. `runtime/process.py` starts it and describes the messages.
"""
