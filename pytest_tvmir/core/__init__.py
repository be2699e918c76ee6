"""The data that all layers pass to one another: a Case goes in, and an Outcome comes out.

An Outcome that is not right holds Failures. Only the standard library is imported here.
"""
