"""AutoSelect's own ViT."""
