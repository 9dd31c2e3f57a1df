"""Models on disk: one writer, one reader, and one migration of older versions."""
