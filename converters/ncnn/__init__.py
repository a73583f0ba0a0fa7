"""ncnn, by our own lowering to `.param` and `.bin`."""
