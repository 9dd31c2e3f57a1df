"""The other four shapes of recurrent network: tagger, classifier, translator and composer."""
