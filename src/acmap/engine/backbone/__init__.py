"""Finding, building and running a pretrained ViT."""
