"""JSON Schema: one meaning of its keywords and references, for deciding, generating and extracting."""
