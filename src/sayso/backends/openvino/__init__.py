"""OpenVINO graphs built straight from a checkpoint: encoders, and decoders with float activations."""
