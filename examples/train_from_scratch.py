"""Train the whole Stable Style Transformer in your own optax loop, on a synthetic corpus."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from sst_jax import nn
from sst_jax.data.sources import load_corpus

corpus = load_corpus("synthetic").train
sentences = [text.split() for text in corpus.texts]
vocabulary = [""] * nn.SPECIALS + sorted({word for words in sentences for word in words})
token_ids = {word: index for index, word in enumerate(vocabulary)}
length = max(map(len, sentences))
tokens = np.array([[token_ids[w] for w in s] + [nn.PAD] * (length - len(s)) for s in sentences])
styles = np.array(corpus.labels)
cross_entropy = optax.softmax_cross_entropy_with_integer_labels


def train(loss_fn, variables, arrays, step_count):
    optimizer = optax.adamw(optax.linear_schedule(5e-3, 0.0, step_count))

    @jax.jit
    def train_step(variables, optimizer_state, key):
        batch_key, loss_key = jax.random.split(key)
        rows = jax.random.randint(batch_key, (32,), 0, len(tokens))
        gradients = jax.grad(loss_fn)(variables, loss_key, *(jnp.asarray(x)[rows] for x in arrays))
        updates, optimizer_state = optimizer.update(gradients, optimizer_state, variables)
        return optax.apply_updates(variables, updates), optimizer_state

    optimizer_state = optimizer.init(variables)
    for key in jax.random.split(jax.random.key(1), step_count):
        variables, optimizer_state = train_step(variables, optimizer_state, key)
    return variables


# 1. Train the classifier, then freeze it.
def compute_classifier_loss(variables, key, sentence, style):
    return cross_entropy(cnn.apply(variables, sentence, key), style).mean()


cnn = nn.TextCnn(
    nn.ClassifierConfig(width=32, filters=32, windows=(1, 2, 3)), len(vocabulary), style_count=2
)
variables = jax.jit(cnn.init)(jax.random.key(0), tokens[:1])
classifier = cnn.bind(train(compute_classifier_loss, variables, (tokens, styles), 200))

# 2. Delete the words that carry the style. None makes each token a word.
contents = nn.delete(classifier, tokens, None, styles, alpha=0.7, beta=0.5).kept


# 3. Train the generator to restore each sentence, with the style loss on soft rewrites.
def compute_generator_loss(variables, key, content, sentence, style):
    bound, target = generator.bind(variables), nn.append_end_token(sentence)
    memory = bound.encode(content)
    logits = bound.decode_teacher_forced(memory, jax.nn.one_hot(style, 2), target)
    reconstruction_loss = cross_entropy(logits, target).mean(where=target != nn.PAD)
    token_probs = nn.sample_soft_rollout(key, bound, memory, jax.nn.one_hot(1 - style, 2), length)
    before_end = jnp.cumsum(token_probs.argmax(axis=-1) == nn.END, axis=1) == 0
    embeddings = nn.embed_soft_tokens(token_probs, classifier.get_embedding_table())
    style_logits = classifier.classify_embeddings(embeddings * before_end[..., None])
    return reconstruction_loss + 0.1 * cross_entropy(style_logits, 1 - style).mean()


config = nn.TransformerConfig(width=64, feed_forward=128, encoder_layers=1, decoder_layers=1)
generator = nn.Generator(config, len(vocabulary), max_length=length + 1, style_count=2)
variables = jax.jit(generator.init)(jax.random.key(0), tokens[:1], jnp.eye(2)[:1], tokens[:1])
variables = train(compute_generator_loss, variables, (contents, tokens, styles), 600)


# 4. Rewrite in the other style, by greedy decoding.
@jax.jit
def rewrite(variables, content, style):
    bound = generator.bind(variables)
    logits, state = bound.prefill_cache(bound.encode(content), jax.nn.one_hot(style, 2), length)
    return nn.beam_search(bound.make_step_fn(), logits, state, length).tokens[:, 0]


rewrites = rewrite(variables, contents[::50], 1 - styles[::50])
for pair in zip(tokens[::50][:5], rewrites[:5].tolist(), strict=True):
    print(" -> ".join(" ".join(vocabulary[token] for token in row).strip() for row in pair))
print(f"accuracy: {np.mean(classifier(rewrites).argmax(axis=-1) != styles[::50]):.2f}")
