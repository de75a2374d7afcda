"""`edgeproof app`: the code around a built model, for a board, an Android app or a web page."""
