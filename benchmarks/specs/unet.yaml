# A U-Net of three levels, which marks pixels.
graphad: 1
inputs:
  image: [batch, 3, 96, 96]
  marks: [batch, 1, 96, 96]
blocks:
  twice(x, width):
    conv0: conv2d(x, width, 3, padding=1, bias=false)
    norm0: relu(batchnorm(conv0))
    conv1: conv2d(norm0, width, 3, padding=1, bias=false)
    norm1: relu(batchnorm(conv1))
    return: norm1
  rise(x, skip, width):
    grow: conv_transpose2d(x, width, 2, stride=2)
    both: twice(concatenate([skip, grow], axis=1), width)
    return: both
vertices:
  down0: twice(image, 32)
  down1: twice(max_pool2d(down0, 2), 64)
  bottom: twice(max_pool2d(down1, 2), 128)
  up1: rise(bottom, down1, 64)
  up0: rise(up1, down0, 32)
  logits: conv2d(up0, 1, 1)
  error: bce_with_logits(logits, marks)
loss: error
