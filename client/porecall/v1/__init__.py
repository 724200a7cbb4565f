"""Generated from protos/porecall/v1 by `make stubs`."""
