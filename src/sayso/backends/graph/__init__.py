"""Each network, written once against a few graph operations that OpenVINO, ONNX and Core ML all have."""
