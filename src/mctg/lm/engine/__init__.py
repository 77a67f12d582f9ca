"""Decoding on a CPU by ONNX Runtime."""
