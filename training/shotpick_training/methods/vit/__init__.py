"""AutoSelect's own ViT. It learns from real LLM rewards alone."""
