"""The names of the files that `export` writes, for code that must not wait for torch."""

FP32, INT8, DETECTOR = "model.onnx", "model.int8.onnx", "detector.onnx"
