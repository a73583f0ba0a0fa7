from harness.devices import board, board_with  # noqa: F401
