# A ConvNeXt with the widths of the "atto" model.
graphad: 1
inputs:
  image: [batch, 3, 128, 128]
  label: {shape: [batch], dtype: int}
blocks:
  block(x, width):
    spatial: conv2d(x, width, 7, padding=3, groups=width)
    norm: layernorm(moveaxis(spatial, 1, 3))
    up: gelu(dense(norm, 4 * width))
    down: dense(up, width)
    return: x + moveaxis(down, 3, 1)
  stage(x, width, depth, patch=2):
    shrink: conv2d(x, width, patch, stride=patch)
    norm: layernorm(moveaxis(shrink, 1, 3))
    blocks: repeat(block, moveaxis(norm, 3, 1), times=depth, width=width)
    return: blocks
vertices:
  stage0: stage(image, 40, 2, patch=4)
  stage1: stage(stage0, 80, 2)
  stage2: stage(stage1, 160, 6)
  stage3: stage(stage2, 320, 2)
  logits: dense(mean(stage3, axis=[2, 3]), 10)
  error: cross_entropy(logits, label)
loss: error
