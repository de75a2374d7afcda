"""Three trained detectors and a face detector, in int8, beside the stock quantizers."""
