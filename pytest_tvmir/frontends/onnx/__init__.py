"""ONNX models, with onnxruntime as the reference.

Read `frontends` first. It alone can be imported without onnx, which is an extra. `model` reads a
model, `reference` runs it, `graph` cuts it into ops for diagnosis, and `script` writes a repro.
"""
