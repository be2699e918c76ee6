"""TFLite models, with LiteRT's interpreter as the reference.

Read `frontend` first. It alone can be imported without LiteRT, which is an extra. `model` reads a
model, `reference` runs it, `graph` cuts it into ops for diagnosis, and `script` writes a repro.
"""
