"""Environment variables that tt-metal reads as it starts. A user's own setting always wins."""

NO_INSPECTOR = {"TT_METAL_INSPECTOR": "0", "TT_METAL_INSPECTOR_RPC": "0"}
"""Without these, tt-metal listens on a port."""

FOR_SIMULATOR = {"TT_METAL_SLOW_DISPATCH_MODE": "1", "TT_METAL_DISABLE_SFPLOADMACRO": "1"}
