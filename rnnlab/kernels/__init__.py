"""All the fast code. It is derived from the graph in lstm_theano.py, and gives its results."""
