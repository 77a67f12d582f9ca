"""All that calls ONNX Runtime, or torch's undocumented CPU operators."""
