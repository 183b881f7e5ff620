"""ONNX and Core ML bundles."""
