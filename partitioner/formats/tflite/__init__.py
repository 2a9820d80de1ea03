"""TFLite flatbuffers, cut natively, so that quantised models keep their exact numbers."""
