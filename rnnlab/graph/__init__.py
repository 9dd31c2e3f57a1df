"""Plain Theano that the model file uses."""
