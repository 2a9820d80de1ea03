"""What is made from a model is kept by content, so that nothing is made twice."""
