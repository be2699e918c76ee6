"""PyTorch models, through torch.export, torch.fx and TorchScript."""
