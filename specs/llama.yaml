# A Llama-style language model with a cache. Its sizes and names are those of SmolLM2-135M.
graphad: 1
vars: {vocab: 49152, width: 576, depth: 30, heads: 9, kv_heads: 3, hidden: 1536, theta: 100000.0,
       eps: 1e-5, head: width // heads, kv: kv_heads * head}
inputs:
  tokens: {shape: [batch, time], dtype: int}
  past: [batch, depth, seen, 2 * kv]  # each layer's keys and values; at first, `seen` is 0
  next_tokens: {shape: [batch, time], dtype: int}
blocks:
  rotate(x):  # rotary positions
    angle: arange(seen, seen + time)[:, none, none, none] * theta ** (-arange(0, head, 2) / head)
    halves: reshape(x, [batch, time, -1, 2, head // 2])
    return: reshape(halves * cos(angle) + flip(halves, 3) * sin(angle) * [[-1], [1]], [batch, time, -1])
  layer(state):
    x, waiting, done: state  # the caches of the layers to come, and the new entries so far
    input_layernorm: rmsnorm(x, eps)
    self_attn.q_proj: dense(input_layernorm, width, bias=false)
    self_attn.k_proj: dense(input_layernorm, kv, bias=false)
    self_attn.v_proj: dense(input_layernorm, kv, bias=false)
    entries: concatenate([rotate(self_attn.k_proj), self_attn.v_proj], axis=2)
    keys, values: split(concatenate([waiting[:, 0], entries], axis=1), 2, axis=2)
    visible: arange(seen + time) <= arange(seen, seen + time)[:, none]
    mixed: attention(rotate(self_attn.q_proj), keys, values, heads, mask=visible, kv_heads=kv_heads)
    self_attn.o_proj: x + dense(mixed, width, bias=false)
    post_attention_layernorm: rmsnorm(self_attn.o_proj, eps)
    mlp.gate_proj: silu(dense(post_attention_layernorm, hidden, bias=false))
    mlp.up_proj: dense(post_attention_layernorm, hidden, bias=false)
    mlp.down_proj: self_attn.o_proj + dense(mlp.gate_proj * mlp.up_proj, width, bias=false)
    return: (mlp.down_proj, waiting[:, 1:], concatenate([done, entries[:, none]], axis=1))
vertices:
  model.embed_tokens: embedding(tokens, vocab, width)
  model.layers: repeat(layer, (model.embed_tokens, past, zeros([batch, 0, time, 2 * kv])), times=depth)
  model.norm: rmsnorm(model.layers[0], eps)
  logits: model.norm @ transpose(model.embed_tokens.weight)
  last: model.norm[:, -1] @ transpose(model.embed_tokens.weight)  # the logits of the next token
  present: concatenate([past, model.layers[2]], axis=2)  # the `past` of the next call
  error: cross_entropy(logits, next_tokens)
outputs: [last, present]
loss: error
