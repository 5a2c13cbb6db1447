# Three layers of GraphSAGE, which classify the nodes of a graph.
graphad: 1
vars: {width: 64}
inputs:
  x: [nodes, 16]
  source: {shape: [edges], dtype: int}
  target: {shape: [edges], dtype: int}
  label: {shape: [nodes], dtype: int}
blocks:
  layer(h, source, target):
    degree: scatter_add(zeros([nodes]), target, ones([edges]))
    around: scatter_add(zeros_like(h), target, h[source]) / maximum(degree, 1)[:, none]
    own: dense(h, width)
    others: dense(around, width, bias=false)
    return: relu(own + others)
vertices:
  embed: dense(x, width)
  layers: repeat(layer, embed, times=3, source=source, target=target)
  logits: dense(layers, 7)
  error: cross_entropy(logits, label)
loss: error
