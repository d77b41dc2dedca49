"""The tactile saliency networks and their training pipelines."""
