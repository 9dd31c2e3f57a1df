"""The library behind lstm-theano's models and commands: text, training, inference and compilers."""

__version__ = "4.0.0"
