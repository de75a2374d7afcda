"""One file a family. Each net is a function from a batch of images to logits."""
