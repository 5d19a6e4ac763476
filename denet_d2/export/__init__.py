"""Writing a model as ONNX or OpenVINO, and checking what was written."""
