"""The porecall server: it owns the models and batches segments from all clients."""
