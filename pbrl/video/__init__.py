"""Frame embeddings from a frozen encoder, and their projections. PyTorch is loaded only by `FrameEncoder`."""
