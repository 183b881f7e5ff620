"""Fine-tunes a marker encoder. `train.train_encoder` is the way in."""
