from harness.devices import board, board_with, device, phone, qemu  # noqa: F401
