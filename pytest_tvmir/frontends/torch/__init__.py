"""PyTorch models, through torch.export, torch.fx and TorchScript.

Read `base` first: it runs the model, always as a copy. `export`, `fx` and `relay` each capture it
for one importer, with the flat inputs that `calls` makes. The first two give an fx graph, which
`graph` cuts into ops for diagnosis, and `script` writes as a repro.
"""
