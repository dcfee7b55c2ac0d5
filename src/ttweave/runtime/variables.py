"""Environment variables that tt-metal reads as it starts. A user's own setting always wins."""

SIMULATOR = "TT_METAL_SIMULATOR"
MOCK_CLUSTER = "TT_METAL_MOCK_CLUSTER_DESC_PATH"
SLOW_DISPATCH = "TT_METAL_SLOW_DISPATCH_MODE"

NO_INSPECTOR = {"TT_METAL_INSPECTOR": "0", "TT_METAL_INSPECTOR_RPC": "0"}
"""Without these, tt-metal listens on a port."""

FOR_SIMULATOR = {SLOW_DISPATCH: "1", "TT_METAL_DISABLE_SFPLOADMACRO": "1"}
