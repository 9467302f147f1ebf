# The whole job in a few minutes on a CPU, on cartoon animals that it draws itself.
#
#   fieldtune run demo
#
# The images are synthetic, so the accuracy means nothing. For real data, start from bioclip2-lora.
name: demo
data:
  # Drawn into the run's folder as COCO Camera Traps JSON and a folder per label, then read like any other corpus.
  field:
    - {path: "synthetic:field"}
  clean:
    - {path: "synthetic:clean"}
  split: {seed: 0, val: 0.2, test: 0.25}
model:
  backbone: timm:resnet18.a1_in1k # a 47 MB download
  tune: last-blocks # the cheapest way to tune: the other blocks run once, and are cached
  blocks: 2 # of its 8
  size: 160 # half the work of its usual 224
train:
  lr: 3e-4 # a small convolutional network takes larger steps than a transformer
