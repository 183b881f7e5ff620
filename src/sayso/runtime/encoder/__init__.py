"""BERT and ModernBERT: models that read an input whole, and have no cache."""
