# Depthwise separable convolutions, dilated more and more, as in MobileNet and DeepLab.
graphad: 1
inputs:
  image: [batch, 3, 64, 64]
  label: {shape: [batch], dtype: int}
blocks:
  separable(x, channels, filters, stride=1, dilation=1):
    depthwise: conv2d(x, channels, stride=stride, padding=dilation, dilation=dilation, groups=channels, bias=false)
    norm1: relu(batchnorm(depthwise))
    pointwise: conv2d(norm1, filters, kernel=1, bias=false)
    norm2: batchnorm(pointwise)
    return: relu(norm2)
vertices:
  stem: relu(conv2d(image, 24, stride=2, padding=1))
  body:
    - separable(stem, 24, 48)
    - separable(_, 48, 96, stride=2)
    - separable(_, 96, 96, dilation=2)
    - separable(_, 96, 96, dilation=4)
  context: relu(conv2d(body, 48, padding=3, dilation=3))
  logits: dense(mean(context, axis=[2, 3]), 10)
  error: cross_entropy(logits, label)
outputs: [logits]
loss: error
