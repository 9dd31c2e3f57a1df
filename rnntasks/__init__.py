"""Four recurrent networks beside the language model: tagger, classifier, translator, composer."""
