# A model of BioCLIP 2's size that has been run with its own weights: DINOv2-large, with 304M parameters.
#
#   fieldtune recipes dinov2-large > my-region.yaml    # then edit name and data
#   fieldtune run my-region.yaml --dry-run
#   fieldtune run my-region.yaml
#
# docs/figures.md has its accuracy, time and memory on a CPU. It needs `pip install '.[transformers]'`.
name: dinov2-large
data:
  field:
    # Any export that `fieldtune inspect` reads, with a site for each image. If it has no boxes, add
    # `detections: megadetector.json` or `detector: megadetector`: crops matter more than any setting below.
    - {path: labels.json, images: images}
  # clean:                     # a folder per label; needed for the gap, and for species with few frames
  #   - {path: photos}
  # taxonomy: taxonomy.csv     # label, kingdom ... species, common_name
model:
  backbone: transformers:facebook/dinov2-large # ViT-L/14, a 1.2 GB download
  # alternative: open_clip:hf-hub:imageomics/bioclip-2   # probe both, and go on with the better
  tune: last-blocks # or `--set model.tune=probe`, which takes one pass through the crops
  blocks: 4 # of 24
train:
  views: 1 # the 20 frozen blocks see each crop plain and once augmented, and their output is cached
