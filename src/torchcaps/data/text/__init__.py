"""From texts to word ids: tokens, the vocabulary, and pretrained word vectors."""
