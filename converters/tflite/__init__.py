"""TFLite (LiteRT), lowered straight to the flatbuffer."""
