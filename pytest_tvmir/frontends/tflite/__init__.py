"""TFLite models, with LiteRT's interpreter as the reference."""
