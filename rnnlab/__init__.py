"""All that the model file and the commands of lstm-theano use."""

__version__ = "2.0.0"
