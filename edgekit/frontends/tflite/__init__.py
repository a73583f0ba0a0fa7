"""The TFLite front end. It translates the file to ONNX in memory for the importer, and runs the original in LiteRT."""
