"""All that the model file and the commands of lstm-theano use."""

__version__ = "3.0.0"
