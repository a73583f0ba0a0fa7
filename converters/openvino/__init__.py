"""OpenVINO IR, through its own converter."""
