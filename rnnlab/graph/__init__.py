"""Symbolic graphs: the recurrent layer, the output layer, the optimizers and the models."""
