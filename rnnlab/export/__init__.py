"""Exports a trained model in formats that other programs read: ONNX, and word2vec's text format."""
