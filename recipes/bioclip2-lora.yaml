# The recommended start for real work on a GPU: BioCLIP 2 with LoRA.
#
#   fieldtune recipes bioclip2-lora > my-region.yaml    # then edit name and data
#   fieldtune run my-region.yaml --dry-run
#   fieldtune run my-region.yaml
#
# LoRA with balanced softmax is the choice because tuning every weight of BioCLIP 2 can leave it worse than untuned
# (STREAMTRAP, arXiv 2603.20509). The other settings are conventional, not tuned: see docs/figures.md for what was run.
name: bioclip2-lora
data:
  field:
    # Any export that `fieldtune inspect` reads, with a site for each image. If it has no boxes, add
    # `detections: megadetector.json` or `detector: megadetector`: crops matter more than any setting below.
    - {path: labels.json, images: images}
  # clean:                     # a folder per label; needed for the gap, but not for the field gain
  #   - {path: photos}         # or "online:inaturalist", which fetches photos of the taxonomy's species
  # taxonomy: taxonomy.csv     # label, kingdom ... species, common_name; BioCLIP knows species by these names
  split: {seed: 0, val: 0.15, test: 0.25} # shares of the images; whole sites go to each split
model:
  backbone: open_clip:hf-hub:imageomics/bioclip-2 # ViT-L/14
  # alternative: transformers:facebook/dinov2-large   # probe both, and tune the better
  tune: lora # in q, k, v, the attention's output and the MLP of every block
  lora_rank: 8
train:
  epochs: 10 # for a corpus of millions, set max_steps instead
  batch_size: 64
  lr: 3e-4
# decide: {precision: 0.95}                    # what `predict` aims at; less sure answers roll up or go to review
# distill: {student: timm:resnet18.a1_in1k}    # a small model for a Raspberry Pi, in student/
wandb: {project: fieldtune}
