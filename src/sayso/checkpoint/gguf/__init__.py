"""llama.cpp's GGUF files, read as if they were the checkpoints that they were converted from."""
