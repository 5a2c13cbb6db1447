# A classifier of padded sentences, laid out like DistilBERT.
graphad: 1
vars: {vocab: 1000, width: 128, heads: 4, depth: 4}
inputs:
  tokens: {shape: [batch, time], dtype: int}
  label: {shape: [batch], dtype: int}
params:
  position: {shape: [512, width], init: "normal(std=0.02)"}
blocks:
  layer(x, words):
    q: dense(x, width)
    k: dense(x, width)
    v: dense(x, width)
    mixed: dense(attention(q, k, v, heads=heads, mask=words[:, none]), width)
    norm1: layernorm(x + mixed)
    up: gelu(dense(norm1, 4 * width))
    down: dense(up, width)
    norm2: layernorm(norm1 + down)
    return: norm2
vertices:
  embed: embedding(tokens, vocab, width)
  norm: layernorm(embed + position[:time])
  layers: repeat(layer, norm, times=depth, words=tokens > 0)
  logits: dense(layers[:, 0], 2)
  error: cross_entropy(logits, label)
loss: error
